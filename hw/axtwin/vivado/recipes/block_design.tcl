# Creates the project in project/: the processing system, an AXI DMA and the accelerator, on one clock.
#   vivado -mode batch -source block_design.tcl
#
# No board files are needed: the boot loader configures DDR and the pins, and a bitstream contains neither.

cd [file dirname [file normalize [info script]]]
source package_ip.tcl

create_project axtwin project -part $part -force
set_property ip_repo_paths [list [file normalize ip]] [current_project]
update_ip_catalog
create_bd_design system

# Adds a cell of the latest installed version of `ip`. `args` are pairs of a CONFIG property and its value.
proc add_cell {name ip args} {
    set definitions [get_ipdefs $ip:*]
    if {[llength $definitions] == 0} {
        error "ERROR: this Vivado has no $ip for the part $::part"
    }
    set cell [create_bd_cell -type ip -vlnv [get_property VLNV [lindex $definitions end]] $name]
    set properties {}
    foreach {key value} $args {
        lappend properties CONFIG.$key $value
    }
    if {[llength $properties] > 0} {
        set_property -dict $properties $cell
    }
}

if {$processing_system eq "processing_system7"} {
    # Linux allocates buffers at the top of DRAM, and Vivado's default DDR part maps only 512 MiB.
    # This part maps the whole 1 GiB that a Zynq-7000 can have, and need not be the board's.
    add_cell ps xilinx.com:ip:processing_system7 \
        PCW_UIPARAM_DDR_PARTNO {MT41K256M16 RE-125} PCW_DDR_RAM_HIGHADDR 0x3FFFFFFF \
        PCW_USE_M_AXI_GP0 1 PCW_USE_S_AXI_HP0 1 PCW_S_AXI_HP0_DATA_WIDTH 64 \
        PCW_EN_CLK0_PORT 1 PCW_EN_RST0_PORT 1 PCW_FPGA0_PERIPHERAL_FREQMHZ $clock_mhz
    apply_bd_automation -rule xilinx.com:bd_rule:processing_system7 \
        -config {make_external "FIXED_IO, DDR" Master "Disable" Slave "Disable"} [get_bd_cells ps]
    lassign {M_AXI_GP0 M_AXI_GP0_ACLK S_AXI_HP0 S_AXI_HP0_ACLK FCLK_CLK0 FCLK_RESET0_N} \
        control control_clock memory memory_clock clock reset
} else {
    add_cell ps xilinx.com:ip:zynq_ultra_ps_e \
        PSU__USE__M_AXI_GP0 0 PSU__USE__M_AXI_GP1 0 PSU__USE__M_AXI_GP2 1 PSU__MAXIGP2__DATA_WIDTH 32 \
        PSU__USE__S_AXI_GP2 1 PSU__SAXIGP2__DATA_WIDTH 128 PSU__FPGA_PL0_ENABLE 1 PSU__USE__FABRIC__RST 1 \
        PSU__CRL_APB__PL0_REF_CTRL__SRCSEL IOPLL PSU__CRL_APB__PL0_REF_CTRL__FREQMHZ $clock_mhz
    lassign {M_AXI_HPM0_LPD maxihpm0_lpd_aclk S_AXI_HP0_FPD saxihp0_fpd_aclk pl_clk0 pl_resetn0} \
        control control_clock memory memory_clock clock reset
}

add_cell accelerator $vendor:$library:$top
# Vivado propagates the S2MM stream's width from the accelerator.
add_cell dma xilinx.com:ip:axi_dma \
    c_include_sg 0 c_sg_include_stscntrl_strm 0 c_sg_length_width $dma_length_bits \
    c_m_axi_mm2s_data_width $bus_bits c_m_axis_mm2s_tdata_width $bus_bits c_m_axi_s2mm_data_width $bus_bits \
    c_mm2s_burst_size $burst_beats c_s2mm_burst_size $burst_beats
add_cell control_bus xilinx.com:ip:smartconnect NUM_SI 1 NUM_MI 2
add_cell memory_bus xilinx.com:ip:smartconnect NUM_SI 3 NUM_MI 1
add_cell resets xilinx.com:ip:proc_sys_reset

foreach {master slave} [list \
    ps/$control control_bus/S00_AXI \
    control_bus/M00_AXI accelerator/s_axi \
    control_bus/M01_AXI dma/S_AXI_LITE \
    dma/M_AXIS_MM2S accelerator/s_axis \
    accelerator/m_axis dma/S_AXIS_S2MM \
    accelerator/m_axi memory_bus/S00_AXI \
    dma/M_AXI_MM2S memory_bus/S01_AXI \
    dma/M_AXI_S2MM memory_bus/S02_AXI \
    memory_bus/M00_AXI ps/$memory \
] {
    connect_bd_intf_net [get_bd_intf_pins $master] [get_bd_intf_pins $slave]
}

proc connect_net {source args} {
    foreach sink $args {
        connect_bd_net [get_bd_pins $source] [get_bd_pins $sink]
    }
}
connect_net ps/$clock ps/$control_clock ps/$memory_clock control_bus/aclk memory_bus/aclk \
    resets/slowest_sync_clk accelerator/aclk dma/s_axi_lite_aclk dma/m_axi_mm2s_aclk dma/m_axi_s2mm_aclk
connect_net ps/$reset resets/ext_reset_in
connect_net resets/interconnect_aresetn control_bus/aresetn memory_bus/aresetn
connect_net resets/peripheral_aresetn accelerator/aresetn dma/axi_resetn

assign_bd_address
validate_bd_design
save_bd_design

make_wrapper -files [get_files system.bd] -top -import
set_property top system_wrapper [current_fileset]
add_files -fileset constrs_1 -norecurse constraints.xdc
set_property used_in_synthesis false [get_files constraints.xdc]
update_compile_order -fileset sources_1
