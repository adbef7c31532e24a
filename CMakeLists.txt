cmake_minimum_required(VERSION 3.27)

# The oldest macOS that MLX runs on. A metallib built for a newer one would not load there.
if(NOT CMAKE_OSX_DEPLOYMENT_TARGET)
  set(CMAKE_OSX_DEPLOYMENT_TARGET 14.0 CACHE STRING "" FORCE)
endif()

project(mlx_axpby LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

set(AX_SOURCE ${PROJECT_SOURCE_DIR}/axpby_ext)
set(AX_PACKAGE mlx_axpby)

include(cmake/dependencies.cmake)

# NDEBUG in every build type: the layout of MLX's classes depends on it.
add_compile_definitions(NDEBUG)
add_compile_options(-ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)

add_library(ax_settings INTERFACE)
target_include_directories(ax_settings INTERFACE ${AX_SOURCE})
# Only explicit fused multiply-adds, so that every back end rounds alike.
target_compile_options(ax_settings INTERFACE -Wall -Wextra -ffp-contract=off -fno-math-errno)
# GCC 12 sees overlapping copies in its own std::string.
target_compile_options(ax_settings INTERFACE $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)

if(APPLE)
  set(CMAKE_INSTALL_RPATH @loader_path/../mlx/lib)
else()
  set(CMAKE_INSTALL_RPATH $ORIGIN/../mlx/lib)
endif()

file(GLOB module_sources CONFIGURE_DEPENDS
     ${AX_SOURCE}/bindings/*.cpp ${AX_SOURCE}/ops/*.cpp ${AX_SOURCE}/layout/*.cpp
     ${AX_SOURCE}/cpu/*.cpp ${AX_SOURCE}/gpu/*.cpp)
list(REMOVE_ITEM module_sources ${AX_SOURCE}/cpu/kernels.cpp)

nanobind_add_module(_ext NB_STATIC NB_DOMAIN mlx NOMINSIZE NB_SUPPRESS_WARNINGS ${module_sources})
target_compile_definitions(_ext PRIVATE AX_NANOBIND_VERSION="${nanobind_VERSION}")
target_link_libraries(_ext PRIVATE ax_settings mlx Threads::Threads ${CMAKE_DL_LIBS})
install(TARGETS _ext LIBRARY DESTINATION ${AX_PACKAGE})

include(cmake/cpu.cmake)
include(cmake/gpu.cmake)

# What the package checks at import, before it loads the module.
file(CONFIGURE OUTPUT _built.py CONTENT [[
VERSION = "@SKBUILD_PROJECT_VERSION_FULL@"
MLX_VERSION = "@MLX_VERSION@"
]] @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/_built.py DESTINATION ${AX_PACKAGE})
