// Computes a layer from its vectors by docs/arithmetic.md, and counts the values that differ.
module layer_testbench;
  `include "parameters.vh"
  localparam DEPTH = INPUT_CHANNELS / GROUPS;
  localparam OUTPUT_COUNT = IMAGE_COUNT * OUTPUT_HEIGHT * OUTPUT_WIDTH * OUTPUT_CHANNELS;
  reg signed [7:0] inputs [0:IMAGE_COUNT * INPUT_HEIGHT * INPUT_WIDTH * INPUT_CHANNELS - 1];
  reg signed [7:0] weights [0:OUTPUT_CHANNELS * KERNEL_HEIGHT * KERNEL_WIDTH * DEPTH - 1];
  reg signed [7:0] weight_zero_points [0:OUTPUT_CHANNELS - 1], expected [0:OUTPUT_COUNT - 1];
  reg signed [31:0] bias [0:OUTPUT_CHANNELS - 1], multipliers [0:OUTPUT_CHANNELS - 1], sums [0:OUTPUT_COUNT - 1];
  reg [7:0] shifts [0:OUTPUT_CHANNELS - 1];
  reg [15:0] products [0:65535];
  integer index, channel, column, row, image, tap, y, x, a, w, zw, sum, product, shift, different = 0;
  reg signed [63:0] value;

  function [7:0] get_magnitude(input integer number);
    get_magnitude = number < 0 ? -number : number;
  endfunction

  initial begin
    $readmemh("inputs.hex", inputs);
    $readmemh("weights.hex", weights);
    $readmemh("weight_zero_points.hex", weight_zero_points);
    $readmemh("bias.hex", bias);
    $readmemh("rescale_multipliers.hex", multipliers);
    $readmemh("rescale_shifts.hex", shifts);
    $readmemh("products.hex", products);
    $readmemh("sums.hex", sums);
    $readmemh("expected.hex", expected);
    for (index = 0; index < OUTPUT_COUNT; index = index + 1) begin
      channel = index % OUTPUT_CHANNELS;
      column = index / OUTPUT_CHANNELS % OUTPUT_WIDTH;
      row = index / OUTPUT_CHANNELS / OUTPUT_WIDTH % OUTPUT_HEIGHT;
      image = index / OUTPUT_CHANNELS / OUTPUT_WIDTH / OUTPUT_HEIGHT;
      sum = bias[channel];
      zw = weight_zero_points[channel];
      for (tap = 0; tap < KERNEL_HEIGHT * KERNEL_WIDTH * DEPTH; tap = tap + 1) begin
        y = row * STRIDE_Y + tap / DEPTH / KERNEL_WIDTH * DILATION_Y - PADDING_TOP;
        x = column * STRIDE_X + tap / DEPTH % KERNEL_WIDTH * DILATION_X - PADDING_LEFT;
        a = INPUT_ZERO_POINT;
        if (y >= 0 && y < INPUT_HEIGHT && x >= 0 && x < INPUT_WIDTH)
          a = inputs[((image * INPUT_HEIGHT + y) * INPUT_WIDTH + x) * INPUT_CHANNELS
                     + channel / (OUTPUT_CHANNELS / GROUPS) * DEPTH + tap % DEPTH];
        w = weights[channel * KERNEL_HEIGHT * KERNEL_WIDTH * DEPTH + tap];
        if (OPERANDS == 3) begin
          product = products[{get_magnitude(a - INPUT_ZERO_POINT), get_magnitude(w - zw)}];
          sum = sum + ((a < INPUT_ZERO_POINT) != (w < zw) ? -product : product);
        end else begin
          product = $signed(products[{a[7:0], w[7:0]}]);
          sum = sum + product - INPUT_ZERO_POINT * w - zw * (a - INPUT_ZERO_POINT);
        end
      end
      value = sum * multipliers[channel];
      shift = shifts[channel];
      if (ROUNDS_TWICE) begin
        value = (value + 2 ** 30) >>> 31;
        shift = shift - 31;
      end
      if (shift > 0) value = (value + (64'sd1 <<< shift - 1) - (value < 0 ? 1 : 0)) >>> shift;
      value = value + OUTPUT_ZERO_POINT;
      value = value < OUTPUT_MIN ? OUTPUT_MIN : value > OUTPUT_MAX ? OUTPUT_MAX : value;
      value = value >>> 8 - OUTPUT_BITS <<< 8 - OUTPUT_BITS;
      different = different + (sum !== sums[index]) + (value !== expected[index]);
    end
    $display("%0d %0d", index, different);
  end
endmodule
