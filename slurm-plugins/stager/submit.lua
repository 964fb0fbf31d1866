-- The submit hook. It runs under slurmctld's locks, so its one call to the service is brief and
-- best effort: stage-in checks everything again.
local here = debug.getinfo(1, "S").source:match("^@(.*/)")
local client = dofile(here .. "client.lua")
local envelope = dofile(here .. "envelope.lua")
local markers = dofile(here .. "markers.lua")
local script = dofile(here .. "script.lua")

local DEADLINE_S, BACK_OFF_S = 0.3, 30
local MOST_BYTES = 256 * 1024
local ESLURM_INVALID_BURST_BUFFER_REQUEST = 2094
-- The encoded line is public. It says where a credential is, and never holds one.
local CREDENTIAL_FILES = {"BEARER_TOKEN_FILE", "XDG_RUNTIME_DIR", "X509_USER_PROXY"}
local SECRETS = {BEARER_TOKEN = true, AWS_SECRET_ACCESS_KEY = true, AWS_SESSION_TOKEN = true}

local quiet_until = 0

local function refuse(message)
  slurm.log_user("%s", "stager: " .. message)
  return ESLURM_INVALID_BURST_BUFFER_REQUEST
end

local function name_marker(job)
  return string.format("name.%d.%s", job.user_id, envelope.hex((job.name or ""):sub(1, 100)))
end

local function follows_a_stager_job(job)
  for clause in (job.dependency or ""):lower():gmatch("[^,?]+") do
    if clause == "singleton" and markers.read(name_marker(job)) then
      return true
    end
    if not clause:find("^after:") then
      for id in (":" .. clause):gmatch(":(%d+)") do
        if markers.read("job." .. id) then
          return true
        end
      end
    end
  end
  return false
end

local function fields_of(job, directives)
  local fields = {}
  local function add(kind, name, value)
    if value then
      fields[#fields + 1], fields[#fields + 2], fields[#fields + 3] = kind, name, value
    end
  end
  for _, directive in ipairs(directives) do
    add("line", directive[1], directive[2])
  end
  add("job", "work_dir", job.work_dir or "")
  add("job", "dependency", job.dependency)
  if job.script then
    add("job", "exports", "")
    for _, name in ipairs(script.variables(directives)) do
      add("variable", name, not SECRETS[name] and job.environment[name])
    end
    for _, name in ipairs(#directives > 0 and CREDENTIAL_FILES or {}) do
      add("variable", name, job.environment[name])
    end
  end
  return fields
end

-- Returns why the service refuses the job, if it does.
local function check(job, line)
  if client.now() < quiet_until then
    return nil
  end
  local target = string.format(
    "check?uid=%d&array=%d&name=%s", job.user_id, job.array_inx and 1 or 0, envelope.hex(job.name or ""))
  local deadline = client.now() + DEADLINE_S
  local status, text = client.post(target, envelope.payload(line), DEADLINE_S)
  if not status and client.now() >= deadline then
    quiet_until = client.now() + BACK_OFF_S
  elseif status == 422 then
    return text
  elseif status == 200 then
    for notice in text:gmatch("[^\n]+") do
      slurm.log_user("%s", "stager: " .. notice)
    end
  end
end

local function submit(job)
  local text, option = job.script, job.burst_buffer
  local waits = job.user_id ~= 0 and follows_a_stager_job(job)
  if not (waits or option or (text and script.mentions_stager(text))) then
    return slurm.SUCCESS
  end

  local directives = script.read_option(option or "")
  local from_option = #directives
  local in_script, header, body, misplaced = script.read(text or "", envelope.is_one)
  if misplaced then
    return refuse("line " .. misplaced .. ": a #STAGER line below the first command would be ignored; "
      .. "move it up beside the #SBATCH lines, or switch it off with ##STAGER")
  end
  local size_bytes = 0
  for _, directive in ipairs(in_script) do
    directives[#directives + 1] = directive
  end
  for _, directive in ipairs(directives) do
    size_bytes = size_bytes + #directive[2] + 16
  end
  if size_bytes > MOST_BYTES then
    return refuse("the directives exceed 256 KiB; stage a directory, not each file")
  elseif #directives > 0 and job.user_id == 0 then
    return refuse("Slurm lets root use no burst buffer; submit the job as an ordinary user")
  end

  local line = (waits or #directives > 0) and envelope.seal(fields_of(job, directives)) or nil
  if #directives > 0 then
    local refusal = check(job, line)
    if refusal then
      return refuse(refusal)
    end
    markers.write(name_marker(job))
  end
  if not text then
    job.burst_buffer = line or option
    return slurm.SUCCESS
  end

  -- Slurm stops reading at the first line that is no comment, so the envelope goes right below `#!`.
  local lines = {(header[1] or ""):find("^#!") and table.remove(header, 1) or nil}
  lines[#lines + 1] = line
  for index = 1, from_option do
    lines[#lines + 1] = script.visible(directives[index][2])
  end
  for _, kept in ipairs(header) do
    lines[#lines + 1] = kept
  end
  lines[#lines + 1] = body
  job.script = table.concat(lines, "\n")
  if option then
    job.burst_buffer = ""
  end
  return slurm.SUCCESS
end

return {submit = submit}
