cmake_minimum_required(VERSION 3.25)
project(pcache VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

option(PCACHE_TESTS "Build the unit tests" ON)
set(PCACHE_SANITIZE "" CACHE STRING "Value for -fsanitize, such as address,undefined or thread")
set(PCACHE_PYTHON "" CACHE FILEPATH "A Python that has nanobind, to build the Python package for")

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

add_subdirectory(proto)
add_subdirectory(src)
add_subdirectory(bench)
if(PCACHE_PYTHON OR SKBUILD)
  add_subdirectory(python)
endif()

if(PCACHE_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
endif()
