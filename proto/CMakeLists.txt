file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)
add_custom_target(pcache_schemas)

# pcache_messages(LIBRARY ROOT SCHEMA...) compiles schemas, whose headers are spelled from ROOT.
function(pcache_messages library root)
  foreach(schema ${ARGN})
    cmake_path(RELATIVE_PATH schema BASE_DIRECTORY ${root} OUTPUT_VARIABLE name)
    cmake_path(REMOVE_EXTENSION name)
    set(stem ${PROJECT_BINARY_DIR}/generated/${name}.pb)
    add_custom_command(
      OUTPUT ${stem}.cc ${stem}.h
      COMMAND protobuf::protoc -I${root} --cpp_out=${PROJECT_BINARY_DIR}/generated ${schema}
      DEPENDS ${schema})
    list(APPEND generated ${stem}.cc)
  endforeach()
  add_custom_target(${library}_sources DEPENDS ${generated})
  add_dependencies(pcache_schemas ${library}_sources)

  add_library(${library} STATIC ${generated})
  add_dependencies(${library} ${library}_sources)
  set_target_properties(${library} PROPERTIES UNITY_BUILD OFF)
  target_include_directories(${library} SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
  target_link_libraries(${library} PUBLIC protobuf::libprotobuf-lite)
endfunction()

file(GLOB schemas CONFIGURE_DEPENDS *.proto)
pcache_messages(pcache_proto ${PROJECT_SOURCE_DIR} ${schemas})
# Apart, so that only their users link them.
pcache_messages(pcache_etcd_proto ${PROJECT_SOURCE_DIR}/src
                ${PROJECT_SOURCE_DIR}/src/store/etcd/etcd.proto)
pcache_messages(pcache_csi_proto ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/src/csi/csi.proto)
