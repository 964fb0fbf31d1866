-- The burst-buffer hooks. Slurm runs `job_process`, `pools` and `paths` under its locks, so those
-- touch only small local files. The others run in a child process.
local here = debug.getinfo(1, "S").source:match("^@(.*/)")
local envelope = dofile(here .. "envelope.lua")
local markers = dofile(here .. "markers.lua")

-- Before 24.05 a hook must block until the transfer is over. Later releases poll.
local POLLED = slurm.SLURM_BB_BUSY ~= nil
local WAIT_S = 10
local NOT_SEALED = "Stager's submit hook did not see this job's #STAGER lines; "
  .. "ask an admin to call it from job_submit.lua"

local hooks = {}

local function nothing()
  return slurm.SUCCESS
end

hooks.pools, hooks.real_size, hooks.pre_run, hooks.post_run = nothing, nothing, nothing, nothing

function hooks.get_status()
  return slurm.SUCCESS, "Use `stager status`.\n"
end

-- A forked hook (before 24.11) inherits the pipes of the hooks that start beside it, and Slurm waits
-- on those for as long as this one lives. Such a pipe shows by both its ends being here.
local function close_others_pipes()
  local fcntl, stat, unistd = require("posix.fcntl"), require("posix.sys.stat"), require("posix.unistd")
  local pipes = {}
  for _, name in ipairs(require("posix.dirent").dir("/proc/self/fd")) do
    local fd = tonumber(name)
    local status = fd and fd > 2 and stat.stat("/proc/self/fd/" .. name)
    if status and stat.S_ISFIFO(status.st_mode) ~= 0 then
      local pipe = pipes[status.st_ino] or {}
      pipes[status.st_ino], pipe[#pipe + 1] = pipe, fd
      pipe[fcntl.fcntl(fd, fcntl.F_GETFL) % 4 == fcntl.O_WRONLY and "writes" or "reads"] = true
    end
  end
  for _, pipe in pairs(pipes) do
    for _, fd in ipairs(pipe.reads and pipe.writes and pipe or {}) do
      unistd.close(fd)
    end
  end
end

local function connect()
  local signal = require("posix.signal")
  signal.signal(signal.SIGPIPE, signal.SIG_IGN)
  return dofile(here .. "client.lua")
end

-- Ask until the service has an answer. While it is dead or hung, the job just goes on waiting.
local function await(hook, job_id, query, body)
  local attempt = markers.read("attempt." .. job_id)
  if not attempt then
    return slurm.ERROR, "Stager's record of this attempt is gone; see `stager status " .. job_id .. "`"
  end
  local client = connect()
  if not POLLED then
    close_others_pipes()
  end
  local target = hook .. "?job=" .. job_id .. "&wait=" .. WAIT_S .. "&" .. attempt .. query
  while true do
    local status, text = client.post(target, body, WAIT_S + 5)
    if status == 200 then
      return slurm.SUCCESS
    elseif status and status >= 400 and status < 500 then
      return slurm.ERROR, text
    elseif POLLED then
      return slurm.SUCCESS, slurm.SLURM_BB_BUSY
    elseif status ~= 202 then
      client.sleep(1)
    end
  end
end

local function has_directives(script_path, job_info)
  local line = envelope.read(script_path, job_info)
  return line and envelope.has_directives(line)
end

-- The only hook that runs before sbatch returns and knows the job's id, by its script's path.
function hooks.job_process(script_path, _, _, job_info)
  local line = envelope.read(script_path, job_info)
  if not line then
    return slurm.ERROR, NOT_SEALED
  end
  if envelope.has_directives(line) then
    local written, why = markers.write("job." .. script_path:match("job%.(%d+)/[^/]*$"))
    if not written then
      return slurm.ERROR, "Stager is not set up (" .. why .. "); ask an admin to start `stager serve`"
    end
  end
  return slurm.SUCCESS
end

-- Slurm gives this hook little time, so it only mints the attempt, and stage-in does the waiting.
function hooks.setup(job_id, uid, gid)
  local random = assert(io.open("/dev/urandom", "rb"))
  local token = envelope.hex(random:read(12))
  random:close()
  local written, why = markers.write("attempt." .. job_id, "uid=" .. uid .. "&gid=" .. gid .. "&token=" .. token)
  if not written then
    return slurm.ERROR, why
  end
  return slurm.SUCCESS
end

function hooks.test_data_in(job_id, script_path, _, _, job_info)
  local line = envelope.read(script_path, job_info)
  if not line then
    return slurm.ERROR, NOT_SEALED
  end
  return await("stage-in", job_id, "", envelope.payload(line))
end

function hooks.test_data_out(job_id, script_path, _, _, job_info)
  if not has_directives(script_path, job_info) then
    return slurm.SUCCESS
  end
  local state = job_info and job_info.job_state
  return await("stage-out", job_id, state and string.format("&state=%d", state) or "", "")
end

hooks.data_in = POLLED and nothing or hooks.test_data_in
hooks.data_out = POLLED and nothing or hooks.test_data_out

function hooks.paths(job_id, script_path, path_file, _, _, job_info)
  if has_directives(script_path, job_info) then
    local source = assert(io.open(dofile(here .. "site.lua").run_dir .. "/job-environment"))
    -- Newer releases make no directory for an array's task, yet expect this file in it.
    local mkdir, directory = require("posix.sys.stat").mkdir, path_file:match("^(.*)/")
    mkdir(directory:match("^(.*)/"), tonumber("700", 8))
    mkdir(directory, tonumber("700", 8))
    local target = assert(io.open(path_file, "w"))
    target:write(source:read("*a"), job_id, "\n")
    source:close()
    assert(target:close())
  end
  return slurm.SUCCESS
end

-- Slurm may skip this hook, repeat it, or run it while the job lives. It only makes the service look.
function hooks.job_teardown()
  connect().post("teardown", "", 1)
  return slurm.SUCCESS
end

return hooks
