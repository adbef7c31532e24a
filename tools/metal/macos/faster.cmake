# Shortens the build for macOS, most of which is parsing the same headers again.

function(ax_share_parsing)
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()

cmake_language(DEFER CALL ax_share_parsing)
