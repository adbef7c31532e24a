# The GPU launcher: Metal's on macOS and CUDA's elsewhere. It is a library of its own, loaded only
# when MLX has a GPU, so one Linux wheel serves MLX's CPU and CUDA builds alike.

file(GLOB kernel_headers CONFIGURE_DEPENDS
     ${AX_SOURCE}/math/*.h ${AX_SOURCE}/runtime/*/dialect.h ${AX_SOURCE}/runtime/gpu/kernels/*.h
     ${AX_SOURCE}/families/*/kernels*.h ${AX_SOURCE}/families/*/params.h)

function(ax_add_launcher backend)
  set(embedded ${PROJECT_BINARY_DIR}/${backend}_source.cpp)
  add_custom_command(
    OUTPUT ${embedded}
    COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/cmake/embed.py ${backend} ${embedded}
    DEPENDS ${PROJECT_SOURCE_DIR}/cmake/embed.py ${AX_SOURCE}/families/list.inc ${kernel_headers}
    VERBATIM)
  file(GLOB sources CONFIGURE_DEPENDS ${AX_SOURCE}/runtime/${backend}/*.cpp)
  add_library(axpby_${backend} MODULE ${sources} ${embedded})
  target_link_libraries(axpby_${backend} PRIVATE ax_settings mlx)
  install(TARGETS axpby_${backend} LIBRARY DESTINATION ${AX_PACKAGE})
endfunction()

if(APPLE)
  ax_add_launcher(metal)
  target_link_libraries(axpby_metal PRIVATE objc)

  execute_process(COMMAND xcrun -sdk macosx metal --version
                  RESULT_VARIABLE no_metal_compiler OUTPUT_QUIET ERROR_QUIET)
  if(no_metal_compiler)
    message(STATUS "No Metal compiler: the kernels will be compiled at run time")
    target_compile_definitions(axpby_metal PRIVATE AX_METALLIB="")
  else()
    foreach(family IN LISTS AX_FAMILIES)
      file(CONFIGURE OUTPUT ${family}.metal CONTENT
           "#include \"runtime/metal/dialect.h\"\n#include \"families/${family}/kernels.h\"\n")
      list(APPEND kernels ${PROJECT_BINARY_DIR}/${family}.metal)
    endforeach()
    mlx_build_metallib(
      TARGET axpby_metallib
      TITLE mlx_axpby
      SOURCES ${kernels}
      INCLUDE_DIRS ${AX_SOURCE}
      DEPS ${kernel_headers}
      COMPILE_OPTIONS -ffp-contract=off
      DEPLOYMENT_TARGET 14.0
      OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
    add_dependencies(axpby_metal axpby_metallib)
    target_compile_definitions(axpby_metal PRIVATE AX_METALLIB="mlx_axpby.metallib")
    install(FILES ${PROJECT_BINARY_DIR}/mlx_axpby.metallib DESTINATION ${AX_PACKAGE})
  endif()
else()
  # The headers come from PyPI, or from a toolkit. The driver and NVRTC are not linked: MLX's CUDA
  # build has loaded them by the time this library is.
  ax_package_folders(nvidia nvidia_folders)
  list(TRANSFORM nvidia_folders APPEND /cu13/include)
  set(cuda_folders HINTS ${nvidia_folders} PATHS $ENV{CUDA_HOME}/include /usr/local/cuda/include)
  find_path(AX_CUDA_INCLUDE cuda_runtime.h ${cuda_folders} NO_CACHE REQUIRED)
  find_path(AX_CUDA_CRT_INCLUDE crt/host_config.h ${cuda_folders} NO_CACHE REQUIRED)
  ax_add_launcher(cuda)
  target_include_directories(axpby_cuda SYSTEM PRIVATE ${AX_CUDA_INCLUDE} ${AX_CUDA_CRT_INCLUDE})
  target_include_directories(axpby_cuda PRIVATE ${AX_SOURCE}/core/internals)
endif()
