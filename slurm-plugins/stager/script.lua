-- Finding the directive lines of a script, and the variables that they name. What they mean is
-- the service's business.
local script = {}

local WORD = "#[Ss][Tt][Aa][Gg][Ee][Rr]"
local BOM = "^\239\187\191"

local function trimmed(line)
  return (line:gsub(BOM, ""):match("^%s*(.*)"))
end

-- The text after `#STAGER`, if the line is a directive. Slurm goes by that prefix alone.
local function directive_text(line)
  local bare = trimmed(line)
  local rest = bare:match("^" .. WORD .. "(.*)")
  if rest and (bare:find("^#STAGER") or not rest:find("^%S")) then
    return rest
  end
end

function script.mentions_stager(text)
  return text:find(WORD) ~= nil
end

-- The number of a directive line below the first command, unless it is in a here-document.
local function misplaced(body, number)
  local closer
  for line in (body .. "\n"):gmatch("([^\n]*)\n") do
    if closer then
      closer = line:match("^\t*(.*)") ~= closer and closer or nil
    elseif directive_text(line) then
      return number
    elseif not line:find("^%s*#") then
      -- Neither a here-string nor a shift opens one. The cut bounds the time that the search takes.
      closer = line:find("<<", 1, true) and line:sub(1, 1000):gsub("<<<", ""):gsub("%(%(.-%)%)", "")
        :match("<<%-?%s*['\"\\]?([%a_][%w_.-]*)")
    end
    number = number + 1
  end
end

-- A directive as it stays in the script: in a case that Slurm passes over and Stager reads, so
-- that the script that Slurm stores can be edited and submitted again.
function script.visible(text)
  return "#Stager" .. (text:find("^%S") and " " or "") .. text
end

-- Returns the directives as {where, text}, the header's lines with those made invisible to Slurm,
-- the rest of the script, and the number of a misplaced directive.
function script.read(text, is_envelope)
  local directives, header, at, number = {}, {}, 1, 1
  while at <= #text do
    local line, after = text:match("^([^\r\n]*)\r?\n?()", at)
    if trimmed(line):find("^[^#]") then
      break
    end
    if not is_envelope(line) then
      local rest = directive_text(line)
      if rest then
        directives[#directives + 1] = {"line " .. number, rest}
      end
      header[#header + 1] = rest and script.visible(rest) or line
    end
    at, number = after, number + 1
  end
  local body = text:sub(at)
  return directives, header, body, script.mentions_stager(body) and misplaced(body, number) or nil
end

-- The lines of --bb or --bbf, where `#STAGER` may be left out.
function script.read_option(text)
  local directives = {}
  for line in text:gmatch("[^\r\n]+") do
    local rest = directive_text(line) or trimmed(line):match("^[^#].*")
    if rest then
      directives[#directives + 1] = {"--bb", rest}
    end
  end
  return directives
end

-- Their values become public, so a name in a comment or in single quotes is not one of them.
function script.variables(directives)
  local names, seen, quote = {}, {}, nil
  for _, directive in ipairs(directives) do
    local text = directive[2]
    local at = text:find("[\\'\"#$]")
    while at do
      local char = text:sub(at, at)
      if char == quote then
        quote = nil
      elseif not quote and (char == "'" or char == '"') then
        quote = char
      elseif not quote and char == "#" and (at == 1 or text:find("^[%s;]", at - 1)) then
        break
      elseif quote ~= "'" and char == "\\" then
        at = at + 1
      elseif quote ~= "'" and char == "$" then
        local name = text:match("^{?([%a_][%w_]*)", at + 1)
        if name and not seen[name] then
          names[#names + 1], seen[name] = name, true
        end
      end
      at = text:find("[\\'\"#$]", at + 1)
    end
    quote = text:find("\\%s?$") and quote or nil
  end
  return names
end

return script
