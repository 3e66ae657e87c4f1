# Compiler and linker settings shared by every target.

find_program(CCACHE ccache)
if(CCACHE)
  # Relative paths let several checkouts share one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

find_program(MOLD mold)
if(MOLD)
  add_link_options(-fuse-ld=mold)
endif()

# A unity build compiles each folder as one file, so file-local names are unique within a folder.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

add_compile_options(-Wall -Wextra -Werror=unused-result -Werror=return-type -Werror=switch
                    -Wno-missing-field-initializers -fno-omit-frame-pointer -fvisibility=hidden)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # g++ 12 reports overlapping copies inside std::string that cannot happen.
  add_compile_options(-Wno-restrict)
endif()

# A unity build names its sources in full. With that in __FILE__, pip's copy of a checkout would miss
# the cache, and every binary would say where it was built.
add_compile_options($<$<CONFIG:Release>:-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=>)

if(PCACHE_SANITIZE)
  add_compile_options(-fsanitize=${PCACHE_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${PCACHE_SANITIZE})
endif()

# pip leaves the number of compilers to Ninja, which takes no account of their 2 GiB each.
if(SKBUILD)
  cmake_host_system_information(RESULT memory_mib QUERY TOTAL_PHYSICAL_MEMORY)
  math(EXPR compilers "${memory_mib} / 2048 + 1")
  set_property(GLOBAL PROPERTY JOB_POOLS compilers=${compilers})
  set(CMAKE_JOB_POOL_COMPILE compilers)
endif()
