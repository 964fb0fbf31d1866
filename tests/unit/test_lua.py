"""The script reader under the oldest and newest Lua that Slurm builds against."""

import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "slurm-plugins/stager/script.lua"
READ = f"""
local script = dofile("{SCRIPT}")
local directives, _, _, misplaced = script.read(io.read("*a"), function() return false end)
local found = {{}}
for _, directive in ipairs(directives) do found[#found + 1] = directive[1] end
io.write(table.concat(found, ","), "|", table.concat(script.variables(directives), ","), "|", misplaced or "")
"""


@pytest.mark.parametrize("lua", ["lua5.1", "lua5.4"])
@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("#!/bin/sh\n \t\n\t#Stager\tin a\n\n#STAGER in b", "line 3,line 5||"),
        ("#!/bin/sh\n# STAGER in a\n##STAGER in b\n#stagers are nice\ntrue\n", "||"),
        ("#STAGER in $A \"${B} # $C\" '$D' \\$E a#$F # $G\n", "line 1|A,B,C,F|"),
        ("#STAGER in 'a \\\n#STAGER $A' $B", "line 1,line 2|B|"),
        ("#STAGER in a\r\n\r\n#STAGER in b\r#STAGER in c\r", "line 1,line 3,line 4||"),
        ("true\n\n  #STAGER in a\n", "||3"),
        ("cat <<-'END' | sbatch\n#STAGER in a\n\tEND\ntrue", "||"),
        ("cat <<END\nEND\ncat <<< word\n#STAGER in a", "||4"),
        ("echo $((1 << n))\n#STAGER in a", "||2"),
    ],
    ids=range(9),
)
def test_directives_variables_and_misplaced_lines(lua, text, found):
    assert subprocess.check_output([lua, "-e", READ], input=text, text=True) == found
