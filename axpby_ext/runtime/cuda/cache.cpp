#include "runtime/cuda/cache.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace ax::cuda {
namespace {

namespace fs = std::filesystem;

// Empty if there is to be no cache.
fs::path directory() {
  if (const char* chosen = std::getenv("AXPBY_CACHE_DIR")) return chosen;
  const char* caches = std::getenv("XDG_CACHE_HOME");
  if (caches != nullptr && *caches != '\0') return fs::path(caches) / "mlx-axpby";
  const char* home = std::getenv("HOME");
  return home != nullptr ? fs::path(home) / ".cache" / "mlx-axpby" : fs::path();
}

// An entry is a line with its key, a line with its value's digest, and the value.
std::string header(const std::string& key, std::string_view value) {
  return key + '\n' + digest(value) + '\n';
}

}  // namespace

std::string digest(std::string_view bytes) {
  std::ostringstream text;
  text << std::hex << std::hash<std::string_view>{}(bytes);
  return text.str();
}

std::optional<std::string> read_cache(const std::string& key) {
  const fs::path folder = directory();
  if (folder.empty()) return std::nullopt;
  std::ostringstream contents;
  contents << std::ifstream(folder / digest(key), std::ios::binary).rdbuf();
  const std::string entry = contents.str();
  const size_t end = entry.find('\n', key.size() + 1);
  if (end == std::string::npos) return std::nullopt;
  std::string value = entry.substr(end + 1);
  if (!entry.starts_with(header(key, value))) return std::nullopt;
  return value;
}

// Renaming a finished file into place means that other processes see all of it or none.
void write_cache(const std::string& key, const std::string& value) {
  const fs::path folder = directory();
  if (folder.empty()) return;
  std::error_code error;
  fs::create_directories(folder, error);
  std::string draft = folder / "draft-XXXXXX";
  const int file = mkstemp(draft.data());
  if (file < 0) return;
  const std::string entry = header(key, value) + value;
  const bool whole = write(file, entry.data(), entry.size()) == static_cast<ssize_t>(entry.size());
  if (close(file) == 0 && whole) fs::rename(draft, folder / digest(key), error);
  fs::remove(draft, error);
}

}  // namespace ax::cuda
