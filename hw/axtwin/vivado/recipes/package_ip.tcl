# Packages the Verilog as an IP core in ip/, for any Xilinx part.
#   vivado -mode batch -source package_ip.tcl

cd [file dirname [file normalize [info script]]]
source settings.tcl

file delete -force ip
create_project packaging packaging -part $part -force
add_files -norecurse $top.v
set_property top $top [current_fileset]
update_compile_order -fileset sources_1

# Vivado infers the interfaces and the address maps from the names of the ports.
ipx::package_project -root_dir ip -vendor $vendor -library $library -taxonomy /UserIP -import_files
set core [ipx::current_core]
set_property name $top $core
set_property version 1.0 $core

proc require_interface {name} {
    set interfaces [ipx::get_bus_interfaces $name -of_objects [ipx::current_core]]
    if {[llength $interfaces] == 0} {
        error "ERROR: Vivado did not infer the interface $name from the Verilog"
    }
    return $interfaces
}

require_interface aclk
require_interface aresetn
foreach bus {s_axi s_axis m_axis m_axi} {
    require_interface $bus
    ipx::associate_bus_interfaces -busif $bus -clock aclk $core
}

# These parameters size the interconnect. Weights are prefetched with many outstanding bursts.
foreach {name value} [list NUM_READ_OUTSTANDING 16 NUM_WRITE_OUTSTANDING 16 \
        MAX_BURST_LENGTH $burst_beats SUPPORTS_NARROW_BURST 0] {
    set_property value $value [ipx::add_bus_parameter $name [require_interface m_axi]]
}

ipx::create_xgui_files $core
ipx::update_checksums $core
ipx::save_core $core
close_project
