-- The one line that carries a job's directives through Slurm. It is hex, because Slurm would
-- replace `%j` in it and take `capacity=` for its own. Every user can read it.
local envelope = {}

local START = "#STAGER v1:"

local HEX = {}
for byte = 0, 255 do
  HEX[string.char(byte)] = string.format("%02x", byte)
end

function envelope.hex(text)
  return (text:gsub(".", HEX))
end

-- `fields` is a flat list of kind, name, value. Directive lines, if any, come first.
function envelope.seal(fields)
  return START .. envelope.hex(table.concat(fields, "\0"))
end

function envelope.is_one(line)
  return line:sub(1, #START) == START
end

function envelope.payload(line)
  return line:sub(#"#STAGER " + 1)
end

-- False for a job that only waits for the outputs of the jobs before it.
function envelope.has_directives(line)
  local mark = START .. envelope.hex("line")
  return line:sub(1, #mark) == mark
end

-- The first line that Slurm takes for a directive, if it is an envelope. From 23.02 hooks get the
-- job's record, and need it: the script of an array's task may not be at the path that they get.
function envelope.read(script_path, job_info)
  local recorded = job_info and job_info.burst_buffer
  if recorded then
    return envelope.is_one(recorded) and recorded:match("^[^\n]*") or nil
  end
  local file = io.open(script_path)
  if not file then
    return nil
  end
  local found
  for line in file:lines() do
    if line:sub(1, #"#STAGER") == "#STAGER" then
      found = envelope.is_one(line) and line or nil
      break
    end
  end
  file:close()
  return found
end

return envelope
