# The CPU's inner loops, once for each instruction set. runtime/cpu/isa.cpp picks one at run time.

function(ax_add_isa isa)
  add_library(ax_${isa} OBJECT ${AX_LOOP_SOURCES})
  target_compile_definitions(ax_${isa} PRIVATE AX_ISA=${isa})
  # Wide vectors never cross the boundary of these files, so their calling convention is no concern.
  target_compile_options(ax_${isa} PRIVATE -Wno-psabi -fno-trapping-math ${ARGN})
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # GCC 12 warns about the undefined operands inside its own intrinsics.
    target_compile_options(ax_${isa} PRIVATE -Wno-maybe-uninitialized -Wno-uninitialized)
  endif()
  target_link_libraries(ax_${isa} PRIVATE ax_settings)
  target_link_libraries(_ext PRIVATE ax_${isa})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  ax_add_isa(neon)
else()
  # It has no speed target, and optimising its lane-by-lane code would take the longest of all.
  ax_add_isa(baseline -O1)
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(avx2_flags -mavx2 -mfma -mf16c)
  ax_add_isa(avx2 ${avx2_flags})
  ax_add_isa(avx512 ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
endif()
