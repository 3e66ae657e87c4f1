# libpcache-preload.so, which `pcache run` loads into other people's programs. It needs nothing but
# the C library, so it has a copy of the few sources that it shares, and of the C++ runtime.

file(GLOB preload_sources CONFIGURE_DEPENDS preload/*.cc)
file(GLOB preload_calls CONFIGURE_DEPENDS preload/calls/*.cc)
# calls/interpose.h says why.
set_source_files_properties(${preload_calls} PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -fno-exceptions)
add_library(pcache_preload MODULE ${preload_sources} ${preload_calls}
  dataset/entries.cc dataset/manifest.cc
  dataset/layout/check_tree.cc dataset/layout/string_table.cc dataset/layout/summary.cc
  dataset/xxh3/avx2.cc dataset/xxh3/avx512.cc dataset/xxh3/baseline.cc)
set_target_properties(pcache_preload PROPERTIES
  OUTPUT_NAME pcache-preload
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/pcache)
target_include_directories(pcache_preload PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(pcache_preload PRIVATE fmt::fmt-header-only)
# The second keeps locales out of it.
target_compile_definitions(pcache_preload PRIVATE XXH_INLINE_ALL= FMT_STATIC_THOUSANDS_SEPARATOR=44)
target_compile_options(pcache_preload PRIVATE
  -fno-sanitize=all -ffunction-sections -fdata-sections -ftls-model=initial-exec)
set(preload_exports ${PROJECT_SOURCE_DIR}/src/preload/exports.map)
set_property(TARGET pcache_preload PROPERTY LINK_DEPENDS ${preload_exports})
target_link_options(pcache_preload PRIVATE
  -fno-sanitize=all -static-libstdc++ -static-libgcc
  LINKER:--gc-sections,--as-needed,--exclude-libs=ALL,-z,defs,-z,now
  LINKER:--version-script=${preload_exports})

# The command looks in ../lib/pcache, from the directory that it is in.
add_dependencies(pcache pcache_preload)
