// The accelerator's simulation harness: models of the DMA streams, DRAM and an AXI4-Lite master.

#include <cstdint>
#include <cstring>
#include <deque>
#include <random>
#include <vector>

#include "state.h"
#include "design.cc"
#ifdef PROBES
#include "waveform.h"
#endif

namespace {

using Design = cxxrtl_design::p_axtwin__accelerator;
constexpr size_t beat_bytes = decltype(Design::p_s__axis__tdata)::bits / 8;
constexpr unsigned okay = 0, decode_error = 3;

// A port is a wire when a register drives it, and a plain value otherwise.
template <size_t Bits> const void *get_bytes(const cxxrtl::value<Bits> &port) { return port.data; }
template <size_t Bits> const void *get_bytes(const cxxrtl::wire<Bits> &port) { return port.curr.data; }
template <class Port> uint32_t get(const Port &port) { return port.template get<uint32_t>(); }
template <class Port> void set(Port &port, uint32_t value) { port.template set<uint32_t>(value); }

struct Burst {
  uint64_t due_cycle;
  uint32_t address, beats, id;
};

struct Board {
  Design top;
  uint64_t cycle = 0, last_activity = 0;
  bool settled = true;
#ifdef PROBES
  Waveform<Design> waveform;
#endif

  std::deque<std::vector<uint8_t>> input_packets, output_packets;
  std::vector<uint8_t> partial_output;
  size_t sent_bytes = 0;
  // The bytes that the receiver can still accept. A limited receiver must be rearmed after each packet.
  static constexpr uint64_t unlimited = UINT64_MAX;
  uint64_t receive_capacity = unlimited;

  // DRAM responds after `latency` cycles. Its bandwidth is one beat per cycle, alternating reads and writes.
  uint8_t *dram = nullptr;
  uint64_t dram_base = 0, dram_size = 0, latency = 0;
  std::deque<Burst> reads, writes, write_responses;
  bool wrote_last = false, write_failed = false;

  // Each channel pauses in bursts, for `stall_fraction` of the cycles.
  enum Channel { input, output, read_address, write_address, dram_data, channel_count };
  double stall_fraction = 0;
  bool paused[channel_count] = {}, input_valid = false;
  std::minstd_rand random;

  void update_pauses() {
    for (bool &is_paused : paused)
      if (random() % 8 == 0) is_paused = random() < stall_fraction * random.max();
    set(top.p_m__axi__arready, !paused[read_address]);
    set(top.p_m__axi__awready, !paused[write_address]);
  }

  uint8_t *get_dram_pointer(uint64_t address) {
    bool is_mapped = address >= dram_base && address + beat_bytes <= dram_base + dram_size;
    return is_mapped ? dram + (address - dram_base) : nullptr;
  }

  void drive_inputs() {
    if (stall_fraction) update_pauses();
    set(top.p_m__axis__tready, receive_capacity && !paused[output]);
    input_valid |= !input_packets.empty() && !paused[input];
    set(top.p_s__axis__tvalid, input_valid);
    if (!input_packets.empty()) {
      std::memcpy(top.p_s__axis__tdata.data, input_packets.front().data() + sent_bytes, beat_bytes);
      set(top.p_s__axis__tlast, sent_bytes + beat_bytes == input_packets.front().size());
    }
    bool can_read = !reads.empty() && reads.front().due_cycle <= cycle && !paused[dram_data];
    bool is_reading = can_read && (wrote_last || writes.empty());
    wrote_last = !is_reading && !writes.empty() && !paused[dram_data];
    set(top.p_m__axi__wready, wrote_last);
    set(top.p_m__axi__rvalid, is_reading);
    if (is_reading) {
      const uint8_t *source = get_dram_pointer(reads.front().address);
      if (source) std::memcpy(top.p_m__axi__rdata.data, source, beat_bytes);
      set(top.p_m__axi__rresp, source ? okay : decode_error);
      set(top.p_m__axi__rid, reads.front().id);
      set(top.p_m__axi__rlast, reads.front().beats == 1);
    }
    set(top.p_m__axi__bvalid, !write_responses.empty() && write_responses.front().due_cycle <= cycle);
    set(top.p_m__axi__bresp, write_failed ? decode_error : okay);
  }

  void sample_outputs() {
    if (get(top.p_s__axis__tvalid) && get(top.p_s__axis__tready)) {
      last_activity = cycle;
      input_valid = false;
      sent_bytes += beat_bytes;
      if (sent_bytes == input_packets.front().size()) input_packets.pop_front(), sent_bytes = 0;
    }
    if (get(top.p_m__axis__tvalid) && get(top.p_m__axis__tready)) {
      last_activity = cycle;
      auto beat = static_cast<const uint8_t *>(get_bytes(top.p_m__axis__tdata));
      partial_output.insert(partial_output.end(), beat, beat + beat_bytes);
      if (receive_capacity != unlimited)
        receive_capacity = get(top.p_m__axis__tlast) ? 0 : receive_capacity - beat_bytes;
      if (get(top.p_m__axis__tlast))
        output_packets.push_back(std::move(partial_output)), partial_output.clear();
    }
    if (get(top.p_m__axi__rvalid) && get(top.p_m__axi__rready)) {
      last_activity = cycle;
      reads.front().address += beat_bytes;
      if (!--reads.front().beats) reads.pop_front();
    }
    if (get(top.p_m__axi__wvalid) && get(top.p_m__axi__wready)) {
      last_activity = cycle;
      uint8_t *target = get_dram_pointer(writes.front().address);
      auto beat = static_cast<const uint8_t *>(get_bytes(top.p_m__axi__wdata));
      write_failed |= !target;
      for (size_t byte = 0; target && byte < beat_bytes; byte++)
        if (get(top.p_m__axi__wstrb) >> byte & 1) target[byte] = beat[byte];
      writes.front().address += beat_bytes;
      if (!--writes.front().beats) writes.pop_front(), write_responses.push_back({cycle + latency, 0, 0, 0});
    }
    if (get(top.p_m__axi__bvalid) && get(top.p_m__axi__bready)) write_responses.pop_front();
    if (get(top.p_m__axi__arvalid) && !paused[read_address])
      reads.push_back({cycle + latency, get(top.p_m__axi__araddr), get(top.p_m__axi__arlen) + 1,
                       get(top.p_m__axi__arid)});
    if (get(top.p_m__axi__awvalid) && !paused[write_address])
      writes.push_back({cycle, get(top.p_m__axi__awaddr), get(top.p_m__axi__awlen) + 1, 0});
  }

  // One evaluation is a whole cycle: it computes the outputs just before the edge and computes the next state.
  template <class Sample> void tick(Sample sample) {
    drive_inputs();
    settled &= top.eval();
    sample_outputs();
    sample();
#ifdef PROBES
    waveform.sample(top, cycle);
#endif
    top.commit();
    cycle++;
  }
  void tick() { tick([] {}); }
};

}  // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))

// Returns null if the design needs several evaluations per cycle, because `tick` performs only one.
EXPORT Board *board_open(double stall_fraction) {
  Board *board = new Board;
  board->stall_fraction = stall_fraction;
  Design &top = board->top;
  set(top.p_s__axis__tkeep, (1u << beat_bytes) - 1);
  set(top.p_m__axi__arready, 1), set(top.p_m__axi__awready, 1);
  set(top.p_s__axi__wstrb, 15), set(top.p_s__axi__bready, 1), set(top.p_s__axi__rready, 1);
  board->tick();
  set(top.p_aresetn, 1);
  if (board->settled) return board;
  delete board;
  return nullptr;
}

EXPORT void board_close(Board *board) { delete board; }

EXPORT void board_attach_dram(Board *board, uint8_t *dram, uint64_t base, uint64_t size, uint64_t latency) {
  board->dram = dram;
  board->dram_base = base;
  board->dram_size = size;
  board->latency = latency;
}

EXPORT uint32_t board_read_register(Board *board, uint32_t offset) {
  Design &top = board->top;
  bool address_accepted = false, has_response = false;
  uint32_t value = 0;
  set(top.p_s__axi__araddr, offset);
  while (!has_response) {
    set(top.p_s__axi__arvalid, !address_accepted);
    board->tick([&] {
      address_accepted |= get(top.p_s__axi__arready);
      has_response = get(top.p_s__axi__rvalid);
      value = get(top.p_s__axi__rdata);
    });
  }
  return value;
}

EXPORT void board_write_register(Board *board, uint32_t offset, uint32_t value) {
  Design &top = board->top;
  bool address_accepted = false, data_accepted = false, has_response = false;
  set(top.p_s__axi__awaddr, offset), set(top.p_s__axi__wdata, value);
  while (!has_response) {
    set(top.p_s__axi__awvalid, !address_accepted), set(top.p_s__axi__wvalid, !data_accepted);
    board->tick([&] {
      address_accepted |= get(top.p_s__axi__awready);
      data_accepted |= get(top.p_s__axi__wready);
      has_response = get(top.p_s__axi__bvalid);
    });
  }
}

EXPORT void board_send(Board *board, const uint8_t *packet, size_t size) {
  board->input_packets.emplace_back(packet, packet + size);
  board->last_activity = board->cycle;
}

EXPORT size_t board_count_unsent_packets(Board *board) { return board->input_packets.size(); }

EXPORT void board_set_receive_capacity(Board *board, uint64_t bytes) { board->receive_capacity = bytes; }

EXPORT uint64_t board_get_receive_capacity(Board *board) { return board->receive_capacity; }

EXPORT void board_drop_packets(Board *board) {
  board->input_packets.clear(), board->output_packets.clear(), board->partial_output.clear();
  board->sent_bytes = board->receive_capacity = board->input_valid = 0;
}

EXPORT void board_advance(Board *board, uint64_t cycles) {
  while (cycles--) board->tick();
}

// Runs until an output packet is complete, for at most `cycles`. Returns its size, or 0.
EXPORT size_t board_run(Board *board, uint64_t cycles) {
  while (board->output_packets.empty() && cycles--) board->tick();
  return board->output_packets.empty() ? 0 : board->output_packets.front().size();
}

EXPORT void board_receive(Board *board, uint8_t *packet) {
  std::memcpy(packet, board->output_packets.front().data(), board->output_packets.front().size());
  board->output_packets.pop_front();
}

EXPORT uint64_t board_get_cycle(Board *board) { return board->cycle; }

EXPORT uint64_t board_get_idle_cycles(Board *board) { return board->cycle - board->last_activity; }

#ifdef PROBES
EXPORT void board_open_waveform(Board *board, uint32_t layer) { board->waveform.open(board->top, layer); }

EXPORT void board_queue_layer(Board *board, uint32_t layer) { board->waveform.queued_layers.push_back(layer); }

EXPORT const char *board_get_waveform_text(Board *board) { return board->waveform.writer.buffer.c_str(); }

EXPORT void board_clear_waveform_text(Board *board) { board->waveform.writer.buffer.clear(); }
#endif
