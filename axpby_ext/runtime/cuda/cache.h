// Compiled kernels on disk, in AXPBY_CACHE_DIR or else the user's cache folder. The cache is only
// ever a short cut: an entry that is missing, damaged or unwritable is compiled again.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ax::cuda {

std::string digest(std::string_view bytes);

std::optional<std::string> read_cache(const std::string& key);

void write_cache(const std::string& key, const std::string& value);

}  // namespace ax::cuda
