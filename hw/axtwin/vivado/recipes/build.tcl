# Runs the build. Writes axtwin.bit, axtwin.hwh and result.txt to out/ only if the DSP count and timing pass.
#   vivado -mode batch -source build.tcl

cd [file dirname [file normalize [info script]]]
file delete -force out
source block_design.tcl

set_property strategy Performance_ExplorePostRoutePhysOpt [get_runs impl_1]
launch_runs impl_1 -to_step write_bitstream -jobs 4
wait_on_run impl_1
if {[get_property PROGRESS [get_runs impl_1]] ne "100%"} {
    error "ERROR: synthesis or implementation failed: see runme.log in each directory of project/axtwin.runs"
}

open_run impl_1
report_utilization -file utilization.rpt
report_timing_summary -file timing.rpt

# Checked before timing, since products in LUTs would also be the cause of missed timing.
set dsp_count [llength [get_cells -hierarchical -filter {REF_NAME =~ DSP48*}]]
if {$dsp_count < $required_dsp_count} {
    error "ERROR: Vivado used $dsp_count DSP blocks, but the PEs and rescalers need $required_dsp_count,\
        so some products are in LUTs: see utilization.rpt"
}

# Without a clock no path is timed, and Vivado reports every constraint as met.
set clocks [get_clocks]
if {[llength $clocks] != 1} {
    error "ERROR: the design should have one clock, and has [llength $clocks]"
}
set period [get_property PERIOD $clocks]
set slack [get_property SLACK [get_timing_paths -setup]]
if {![string match "*All user specified timing constraints are met*" [report_timing_summary -return_string]]} {
    set suggested_mhz [expr {int(950 / ($period - min($slack, 0)))}]
    error "ERROR: timing is not met, with a setup slack of $slack ns: see timing.rpt. Try --clock $suggested_mhz"
}

file mkdir out
file copy project/axtwin.runs/impl_1/system_wrapper.bit out/axtwin.bit
file copy project/axtwin.gen/sources_1/bd/system/hw_handoff/system.hwh out/axtwin.hwh
set result [open out/result.txt w]
puts $result [list $period $slack $dsp_count [version -short]]
close $result
