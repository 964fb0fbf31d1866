-- For a site with no job_submit.lua of its own. One that has one adds the two marked lines to it,
-- with the directory written out.
local here = debug.getinfo(1, "S").source:match("^@(.*/)")

local stager = dofile(here .. "stager/submit.lua") -- at the top

function slurm_job_submit(job_desc)
  return stager.submit(job_desc) -- in place of the final `return slurm.SUCCESS`
end

function slurm_job_modify()
  return slurm.SUCCESS
end
