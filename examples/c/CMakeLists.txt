# A project of its own, which finds an installed PCache:
#   cmake -S examples/c -B /tmp/example -DCMAKE_PREFIX_PATH=PREFIX && cmake --build /tmp/example
cmake_minimum_required(VERSION 3.16)
project(pcache_example LANGUAGES C)

find_package(pcache 0.1 REQUIRED)

add_executable(pcache-cat cat.c)
target_link_libraries(pcache-cat PRIVATE pcache::pcache)
