file(GLOB schemas CONFIGURE_DEPENDS *.proto)
foreach(schema ${schemas})
  cmake_path(GET schema STEM name)
  set(stem ${PROJECT_BINARY_DIR}/generated/proto/${name}.pb)
  add_custom_command(
    OUTPUT ${stem}.cc ${stem}.h
    COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR} --cpp_out=${PROJECT_BINARY_DIR}/generated
            ${schema}
    DEPENDS ${schema})
  list(APPEND generated ${stem}.cc)
endforeach()
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)

add_custom_target(pcache_schemas DEPENDS ${generated})

add_library(pcache_proto STATIC ${generated})
add_dependencies(pcache_proto pcache_schemas)
set_target_properties(pcache_proto PROPERTIES UNITY_BUILD OFF)
target_include_directories(pcache_proto SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(pcache_proto PUBLIC protobuf::libprotobuf-lite)
