cmake_minimum_required(VERSION 3.27)

# The oldest macOS that MLX runs on. pyproject.toml repeats it, for the wheel's tag.
if(NOT CMAKE_OSX_DEPLOYMENT_TARGET)
  set(CMAKE_OSX_DEPLOYMENT_TARGET 14.0 CACHE STRING "" FORCE)
elseif(CMAKE_OSX_DEPLOYMENT_TARGET VERSION_LESS 14.0)
  message(FATAL_ERROR "MLX and the Metal kernels need macOS 14.0, not ${CMAKE_OSX_DEPLOYMENT_TARGET}")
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

set(list_file ${AX_SOURCE}/families/list.inc)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${list_file})
file(STRINGS ${list_file} AX_FAMILIES REGEX "^AX_FAMILY")
list(TRANSFORM AX_FAMILIES REPLACE "AX_FAMILY\\((.*)\\)" "\\1")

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

set(folders core core/internals runtime runtime/cpu runtime/gpu graph bindings)
list(TRANSFORM AX_FAMILIES PREPEND families/ OUTPUT_VARIABLE family_folders)
foreach(folder IN LISTS folders family_folders)
  file(GLOB sources CONFIGURE_DEPENDS ${AX_SOURCE}/${folder}/*.cpp)
  list(APPEND module_sources ${sources})
endforeach()
set(AX_LOOP_SOURCES ${module_sources})
list(FILTER AX_LOOP_SOURCES INCLUDE REGEX "/loops\\.cpp$")
list(REMOVE_ITEM module_sources ${AX_LOOP_SOURCES})

nanobind_add_module(_ext NB_STATIC NB_DOMAIN mlx NOMINSIZE NB_SUPPRESS_WARNINGS ${module_sources})
target_compile_definitions(_ext PRIVATE AX_NANOBIND_VERSION="${nanobind_VERSION}")
target_link_libraries(_ext PRIVATE ax_settings mlx Threads::Threads ${CMAKE_DL_LIBS})
# Most of a clean build would be parsing these again and again.
target_precompile_headers(_ext PRIVATE <algorithm> <sstream> <mlx/ops.h> <mlx/primitives.h> <mlx/utils.h>)
install(TARGETS _ext LIBRARY DESTINATION ${AX_PACKAGE})

include(cmake/cpu.cmake)
include(cmake/gpu.cmake)

# What the package checks at import, before it loads the module.
file(CONFIGURE OUTPUT _built.py CONTENT [[
VERSION = "@SKBUILD_PROJECT_VERSION_FULL@"
MLX_VERSION = "@MLX_VERSION@"
]] @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/_built.py DESTINATION ${AX_PACKAGE})
