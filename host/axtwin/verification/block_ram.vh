// The behaviour of RAMB18E1 and RAMB36E1, which Yosys's cell library only declares. This is a module body:
// it needs those ports and parameters, PORT_BITS (16 or 32), INITIAL_DATA and INITIAL_PARITY.
// A read that collides with the other port's write returns the old data.

localparam WORD_COUNT = 16 * PORT_BITS;
localparam PARITY_BITS = PORT_BITS / 8;
localparam IS_WIDE_READ = RAM_MODE == "SDP" && READ_WIDTH_A > 2 * PORT_BITS;
localparam IS_WIDE_WRITE = RAM_MODE == "SDP" && WRITE_WIDTH_B > 2 * PORT_BITS;

reg [71:0] words [0:WORD_COUNT-1];  // 8 parity bits above 64 data bits
reg [71:0] latch_a, latch_b;

// The bits of a word that a port of `width` accesses from bit 0, for these byte enables.
function [71:0] get_mask(input integer width, input [7:0] enables);
  integer index;
  begin
    get_mask = 0;
    if (width < 9) get_mask[3:0] = enables[0] ? (1 << width) - 1 : 0;
    for (index = 0; index < width / 9; index = index + 1)
      {get_mask[64 + index], get_mask[8 * index +: 8]} = {9{enables[index]}};
  end
endfunction

function [5:0] get_offset(input integer width, input [5:0] address);
  get_offset = address & ~((width < 9 ? width : width / 9 * 8) - 1);
endfunction

function [71:0] shift_left(input [71:0] word, input [5:0] offset);
  shift_left = {word[71:64] << offset[5:3], word[63:0] << offset};
endfunction

function [71:0] shift_right(input [71:0] word, input [5:0] offset);
  shift_right = {word[71:64] >> offset[5:3], word[63:0] >> offset};
endfunction

// INIT_A and SRVAL_A have a port's parity directly above its data. A wide read takes its top half from port B's.
function [71:0] decode_latch(input integer width, input [35:0] low, input [35:0] high);
  integer index, data_bits;
  begin
    data_bits = width > 2 * PORT_BITS ? PORT_BITS : width < 9 ? width : width / 9 * 8;
    decode_latch = 0;
    for (index = 0; index < data_bits; index = index + 1) begin
      {decode_latch[data_bits + index], decode_latch[index]} = {high[index], low[index]};
      if (index < data_bits / 8)
        {decode_latch[64 + data_bits / 8 + index], decode_latch[64 + index]} =
          {high[data_bits + index], low[data_bits + index]};
    end
  end
endfunction

function [71:0] join_data(input [7:0] parity, input [63:0] data);
  join_data = {parity, data};
endfunction

wire [8:0] index_a = ADDRARDADDR[$clog2(WORD_COUNT) + 5:6];
wire [8:0] index_b = ADDRBWRADDR[$clog2(WORD_COUNT) + 5:6];
wire writes_a = RAM_MODE == "TDP" && WRITE_WIDTH_A != 0 && WEA != 0;
wire writes_b = WRITE_WIDTH_B != 0 && WEBWE != 0;
reg [71:0] word_a, word_b, mask_a, mask_b, data_a, data_b;

// Icarus would rebuild a parameter of this width for each access.
reg [64 * WORD_COUNT - 1:0] initial_data;
reg [8 * WORD_COUNT - 1:0] initial_parity;
integer word_index;
initial begin
  if (DOA_REG != 0 || DOB_REG != 0) $fatal(1, "%m: axtwin's block RAM model has no output registers");
  initial_data = INITIAL_DATA;
  initial_parity = INITIAL_PARITY;
  for (word_index = 0; word_index < WORD_COUNT; word_index = word_index + 1)
    words[word_index] = {initial_parity[8 * word_index +: 8], initial_data[64 * word_index +: 64]};
  latch_a = decode_latch(READ_WIDTH_A, INIT_A, INIT_B);
  latch_b = decode_latch(READ_WIDTH_B, INIT_B, 0);
end

always @(posedge CLKARDCLK) if (ENARDEN) begin
  word_a = words[index_a];
  if (writes_a) begin
    mask_a = shift_left(get_mask(WRITE_WIDTH_A, WEA), get_offset(WRITE_WIDTH_A, ADDRARDADDR));
    data_a = shift_left(join_data(DIPADIP, DIADI), get_offset(WRITE_WIDTH_A, ADDRARDADDR));
    data_a = word_a & ~mask_a | data_a & mask_a;
    words[index_a] <= data_a;
    if (WRITE_MODE_A == "WRITE_FIRST") word_a = data_a;
  end
  if (RSTRAMARSTRAM) latch_a <= decode_latch(READ_WIDTH_A, SRVAL_A, SRVAL_B);
  else if (READ_WIDTH_A != 0 && !(writes_a && WRITE_MODE_A == "NO_CHANGE"))
    latch_a <= shift_right(word_a, get_offset(READ_WIDTH_A, ADDRARDADDR));
end

always @(posedge CLKBWRCLK) if (ENBWREN) begin
  word_b = words[index_b];
  if (writes_b) begin
    mask_b = shift_left(get_mask(WRITE_WIDTH_B, WEBWE), get_offset(WRITE_WIDTH_B, ADDRBWRADDR));
    data_b = IS_WIDE_WRITE ? join_data({DIPBDIP, DIPADIP}, {DIBDI, DIADI}) : join_data(DIPBDIP, DIBDI);
    data_b = word_b & ~mask_b | shift_left(data_b, get_offset(WRITE_WIDTH_B, ADDRBWRADDR)) & mask_b;
    words[index_b] <= data_b;
    if (WRITE_MODE_B == "WRITE_FIRST") word_b = data_b;
  end
  if (RSTRAMB) latch_b <= decode_latch(READ_WIDTH_B, SRVAL_B, 0);
  else if (READ_WIDTH_B != 0 && !(writes_b && WRITE_MODE_B == "NO_CHANGE"))
    latch_b <= shift_right(word_b, get_offset(READ_WIDTH_B, ADDRBWRADDR));
end

assign DOADO = latch_a[0 +: PORT_BITS];
assign DOPADOP = latch_a[64 +: PARITY_BITS];
assign DOBDO = IS_WIDE_READ ? latch_a[PORT_BITS +: PORT_BITS] : latch_b[0 +: PORT_BITS];
assign DOPBDOP = IS_WIDE_READ ? latch_a[64 + PARITY_BITS +: PARITY_BITS] : latch_b[64 +: PARITY_BITS];
