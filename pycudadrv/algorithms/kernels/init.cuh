#pragma once

namespace algorithms {

// The initial value comes with the launch, or else from `address`.
INLINE Out::Element initial(Init value, const void* address) {
    return address ? InitArray(address)[0] : item_of(value);
}

}  // namespace algorithms
