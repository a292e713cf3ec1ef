// Samples a design's probes into VCD text, in every cycle or while one layer runs.

#include <cxxrtl/cxxrtl_vcd.h>

#include <cstddef>
#include <deque>
#include <utility>

#pragma GCC diagnostic ignored "-Winvalid-offsetof"

template <class Design> struct Waveform {
  static constexpr uint64_t period_ns = 10;
  static constexpr uint32_t no_layer = 0xFFFF;

  cxxrtl::vcd_writer writer;
  cxxrtl::value<1> clock{0u};
  cxxrtl::value<16> layer{no_layer};
  std::deque<uint32_t> queued_layers;  // the layer of each LAYER instruction that has not started
  uint32_t selected_layer = no_layer;
  bool is_open = false, is_paused = false, has_samples = false;

  void open(Design &top, uint32_t layer_index) {
    struct Probe { const char *name; size_t offset, width; };
#define PROBE(name, member, width) {name, offsetof(Design, member), width},
    static const Probe probes[] = {PROBES};
    writer.timescale(1, "ns");
    // The clock is a constant to the writer, with the first identifier, "!". `sample` toggles it.
    writer.add("axtwin_accelerator aclk", cxxrtl::debug_item(std::as_const(clock)));
    writer.add("axtwin_accelerator layer_index", cxxrtl::debug_item(layer));
    for (const Probe &probe : probes) {
      cxxrtl::debug_item item(layer);
      item.width = probe.width;
      item.curr = item.next = reinterpret_cast<uint32_t *>(reinterpret_cast<char *>(&top) + probe.offset);
      writer.add(probe.name, item);
    }
    selected_layer = layer_index;
    is_open = true;
  }

  void sample(Design &top, uint64_t cycle) {
    if (!is_open) return;
    if (!top.RUNNING_PROBE.template get<bool>()) {
      layer.set(no_layer);
    } else if (layer.get<uint32_t>() == no_layer && !queued_layers.empty()) {
      layer.set(queued_layers.front());
      queued_layers.pop_front();
    }
    uint64_t time = cycle * period_ns;
    if (selected_layer != no_layer && layer.get<uint32_t>() != selected_layer) {
      if (has_samples && !is_paused) writer.buffer += "#" + std::to_string(time) + "\n$dumpoff\n$end\n";
      is_paused = has_samples;
      return;
    }
    writer.sample(time);
    if (is_paused) writer.buffer += "$dumpon\n$end\n";
    writer.buffer += "1!\n#" + std::to_string(time + period_ns / 2) + "\n0!\n";
    is_paused = false;
    has_samples = true;
  }
};
