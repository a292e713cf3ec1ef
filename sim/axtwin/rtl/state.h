// Faster `wire` and `memory` types, which shadow CXXRTL's in the generated design's namespace.
//
// CXXRTL compares each register with its next value to learn whether the design has settled. This design
// always settles in one evaluation, and on real data those branches mispredict and dominate the run time.

#include <cxxrtl/cxxrtl.h>

namespace cxxrtl_design {

template <size_t Bits> struct wire : cxxrtl::wire<Bits> {
  using cxxrtl::wire<Bits>::wire;

  template <class Observer> CXXRTL_ALWAYS_INLINE bool commit(Observer &) {
    this->curr = this->next;
    return false;
  }
};

// Every memory in the design has one write port.
template <size_t Width> struct memory : cxxrtl::memory<Width> {
  using word = cxxrtl::value<Width>;
  word *pending = nullptr, written;

  // Initialised to all ones, to expose any dependence on a memory's initial contents.
  explicit memory(size_t depth) : cxxrtl::memory<Width>(depth) { std::fill_n(&(*this)[0], depth, word().bit_not()); }

  void update(size_t index, const word &value, const word &mask, int) {
    if (mask.is_zero()) return;
    if (pending) std::abort();
    pending = &(*this)[index];
    written = pending->update(value, mask);
  }

  template <class Observer> bool commit(Observer &) {
    if (pending) *pending = written;
    pending = nullptr;
    return false;
  }
};

}  // namespace cxxrtl_design
