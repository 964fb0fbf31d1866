-- Small files that let the hooks remember things without the service, which later removes them.
--   job.ID         the job has directives, so a job that depends on it must wait for its outputs
--   name.UID.HEX   the same for --dependency=singleton
--   attempt.ID     the identity and token that `setup` gave the job's current attempt
local here = debug.getinfo(1, "S").source:match("^@(.*/)")
local directory = dofile(here .. "site.lua").run_dir .. "/markers/"

local markers = {}

function markers.write(name, text)
  local file, why = io.open(directory .. name, "w")
  if not file then
    return nil, why
  end
  file:write(text or "")
  return file:close()
end

function markers.read(name)
  local file = io.open(directory .. name)
  if file then
    local text = file:read("*a")
    file:close()
    return text
  end
end

return markers
