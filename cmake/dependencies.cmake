# MLX and nanobind, as installed for the Python that runs the build.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)

# The folders of a Python package, found without importing it: MLX's CUDA build does not import on
# a machine with no driver.
function(ax_package_folders package result)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; s = u.find_spec('${package}'); print(*(s.submodule_search_locations if s else []), sep=';')"
    OUTPUT_VARIABLE folders OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${result} ${folders} PARENT_SCOPE)
endfunction()

ax_package_folders(mlx mlx_folders)
find_package(MLX CONFIG REQUIRED HINTS ${mlx_folders})

ax_package_folders(nanobind nanobind_folders)
find_package(nanobind CONFIG REQUIRED HINTS ${nanobind_folders})

# MLX's package names Apple's frameworks by their paths on the machine that built it.
set_target_properties(mlx PROPERTIES INTERFACE_LINK_LIBRARIES "")
