# The GPU launcher: Metal's on macOS and CUDA's elsewhere. It is a library of its own, loaded only
# when MLX has a GPU, so one Linux wheel serves MLX's CPU and CUDA builds alike.

file(GLOB kernel_headers CONFIGURE_DEPENDS
     ${AX_SOURCE}/math/*.h ${AX_SOURCE}/runtime/*/dialect.h ${AX_SOURCE}/runtime/gpu/kernels/*.h
     ${AX_SOURCE}/families/constants.h ${AX_SOURCE}/families/*/kernels*.h
     ${AX_SOURCE}/families/*/params.h)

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

  option(AXPBY_REQUIRE_METALLIB "Stop if the Metal compiler is missing or fails" OFF)
  set(metallib ${PROJECT_BINARY_DIR}/mlx_axpby.metallib)
  set(header ${PROJECT_BINARY_DIR}/metallib.h)
  add_custom_command(
    OUTPUT ${header}
    COMMAND ${Python_EXECUTABLE} -B ${PROJECT_SOURCE_DIR}/cmake/metallib.py ${metallib} ${header}
            $<$<BOOL:${AXPBY_REQUIRE_METALLIB}>:--required>
    DEPENDS ${PROJECT_SOURCE_DIR}/cmake/metallib.py ${AX_SOURCE}/families/list.inc ${kernel_headers}
    COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(axpby_metal PRIVATE ${header})
  target_compile_options(axpby_metal PRIVATE -include ${header})
  install(FILES ${metallib} DESTINATION ${AX_PACKAGE} OPTIONAL)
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
