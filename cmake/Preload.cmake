# libpcache-preload.so, which `pcache run` loads into other people's programs. It needs nothing but
# the C library, so it has a copy of the few sources that it shares, and of the C++ runtime.

file(GLOB preload_sources CONFIGURE_DEPENDS preload/*.cc)
add_library(pcache_preload MODULE ${preload_sources})
set_target_properties(pcache_preload PROPERTIES
  OUTPUT_NAME pcache-preload
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/pcache)
target_include_directories(pcache_preload PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(pcache_preload PRIVATE fmt::fmt-header-only)
# This keeps locales out of it.
target_compile_definitions(pcache_preload PRIVATE FMT_STATIC_THOUSANDS_SEPARATOR=44)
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
install(TARGETS pcache_preload LIBRARY DESTINATION lib/pcache)
