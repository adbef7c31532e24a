# Shortens the build for macOS, most of which is parsing the same headers again.

function(ax_share_parsing)
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_precompile_headers(_ext PRIVATE <mlx/array.h>)
  # Some of these include nothing of MLX's, which would hide a missing #include.
  file(GLOB_RECURSE cpu_sources ${AX_SOURCE}/cpu/*.cpp)
  set_source_files_properties(${cpu_sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
endfunction()

cmake_language(DEFER CALL ax_share_parsing)
