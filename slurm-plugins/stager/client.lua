-- One HTTP request to `stager serve` over its unix socket. It never outlasts its deadline.
local here = debug.getinfo(1, "S").source:match("^@(.*/)")
local socket_path = dofile(here .. "site.lua").run_dir .. "/service.sock"

local fcntl = require("posix.fcntl")
local poll = require("posix.poll")
local socket = require("posix.sys.socket")
local time = require("posix.time")
local unistd = require("posix.unistd")

local client = {}

function client.now()
  local clock = time.clock_gettime(time.CLOCK_MONOTONIC)
  return clock.tv_sec + clock.tv_nsec / 1e9
end

function client.sleep(seconds)
  time.nanosleep({tv_sec = seconds, tv_nsec = 0})
end

local function ready(fd, event, deadline)
  local left_ms = math.ceil((deadline - client.now()) * 1000)
  return left_ms > 0 and poll.poll({[fd] = {events = {[event] = true}}}, left_ms) == 1
end

local function exchange(fd, request, deadline)
  fcntl.fcntl(fd, fcntl.F_SETFD, fcntl.FD_CLOEXEC)
  fcntl.fcntl(fd, fcntl.F_SETFL, fcntl.O_NONBLOCK)
  if not socket.connect(fd, {family = socket.AF_UNIX, path = socket_path}) then
    return nil
  end
  while #request > 0 do
    local sent = ready(fd, "OUT", deadline) and socket.send(fd, request)
    if not sent then
      return nil
    end
    request = request:sub(sent + 1)
  end
  local chunks = {}
  repeat
    local chunk = ready(fd, "IN", deadline) and socket.recv(fd, 65536)
    if not chunk then
      return nil
    end
    chunks[#chunks + 1] = chunk
  until chunk == ""
  return table.concat(chunks)
end

-- Returns the status and body, or nothing if the service did not answer in time.
function client.post(target, body, timeout_s)
  local fd = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0)
  if not fd then
    return nil
  end
  local request = "POST /hooks/" .. target .. " HTTP/1.0\r\nContent-Length: " .. #body .. "\r\n\r\n" .. body
  local ok, reply = pcall(exchange, fd, request, client.now() + timeout_s)
  unistd.close(fd)
  local status, text = (ok and reply or ""):match("^HTTP/1%.%d (%d+).-\r\n\r\n(.*)")
  return tonumber(status or ""), text
end

return client
