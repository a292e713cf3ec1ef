# A mock of `vivado ... -source SCRIPT`. Each mocked command is logged to calls.txt; any other is an error.
# MOCK_FAILURE selects a failure: timing, clock, run, inference or dsp.

set ::failure [expr {[info exists ::env(MOCK_FAILURE)] ? $::env(MOCK_FAILURE) : ""}]
set ::calls [open calls.txt w]
namespace eval ipx {}

proc mock_command {name {body {}}} {
    proc $name args "puts \$::calls \[join \[linsert \$args 0 $name\] \\t\]; flush \$::calls; $body"
}

proc write_file {path text} {
    file mkdir [file dirname $path]
    set file [open $path w]
    puts $file $text
    close $file
}

foreach name {
    create_project close_project update_compile_order update_ip_catalog create_bd_design set_property
    apply_bd_automation connect_bd_intf_net connect_bd_net assign_bd_address validate_bd_design save_bd_design
    make_wrapper launch_runs open_run report_utilization ipx::package_project ipx::associate_bus_interfaces
    ipx::create_xgui_files ipx::update_checksums ipx::save_core
} {mock_command $name}
foreach name {current_project current_fileset ipx::current_core get_timing_paths} {mock_command $name "return $name"}
foreach name {get_bd_cells get_bd_pins get_bd_intf_pins get_files get_runs ipx::add_bus_parameter} {
    mock_command $name {lindex $args 0}
}

mock_command add_files {if {![file exists [lindex $args end]]} {error "ERROR: no such file: $args"}}
mock_command get_ipdefs {string map {* 1.0} [lindex $args 0]}
mock_command create_bd_cell {lindex $args end}
mock_command version {return 2024.1}
# With the failure dsp, one product is in LUTs.
mock_command get_cells {lrepeat [expr {$::required_dsp_count + ($::failure eq "dsp" ? -1 : 3)}] cell}
mock_command get_clocks {expr {$::failure eq "clock" ? "" : "clk_fpga_0"}}
mock_command ipx::get_bus_interfaces {expr {$::failure eq "inference" ? "" : [lindex $args 0]}}
mock_command get_property {
    switch -- [lindex $args 0] {
        VLNV {lindex $args 1}
        PROGRESS {expr {$::failure eq "run" ? "40%" : "100%"}}
        PERIOD {format %.3f [expr {1000.0 / $::clock_mhz}]}
        SLACK {expr {$::failure eq "timing" ? -1.5 : 0.25}}
        default {error "ERROR: no such property: $args"}
    }
}
mock_command report_timing_summary {
    expr {$::failure eq "timing" ? "Timing constraints are not met." : "All user specified timing constraints are met."}
}
# Vivado writes a bitstream even when timing is missed.
mock_command wait_on_run {
    write_file project/axtwin.runs/impl_1/system_wrapper.bit "mock at $::clock_mhz"
    write_file project/axtwin.gen/sources_1/bd/system/hw_handoff/system.hwh "mock"
}
mock_command set_clock_uncertainty

source [lindex $argv end]
if {[file exists constraints.xdc] && [lindex $argv end] eq "build.tcl"} {source constraints.xdc}
