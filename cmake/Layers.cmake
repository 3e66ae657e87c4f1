# pcache_layer(NAME DEPENDENCY...) builds src/NAME as the library pcache_NAME.
# Sources are globbed, so that a new file cannot be left out of the build.
function(pcache_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(pcache_${name} STATIC ${sources})
  target_include_directories(pcache_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(pcache_${name} PUBLIC ${ARGN})
endfunction()
