-- Slurm's entry points, for every release from 22.05 on. stager/buffer.lua does the work.
local here = debug.getinfo(1, "S").source:match("^@(.*/)")

for name, hook in pairs(dofile(here .. "stager/buffer.lua")) do
  _G["slurm_bb_" .. name] = hook
end
