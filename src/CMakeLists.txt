pcache_layer(base fmt::fmt spdlog::spdlog Threads::Threads PkgConfig::isal PkgConfig::xxhash)

pcache_layer(store pcache_base pcache_etcd_proto ${ROCKSDB_LIBRARY} ${GRPC_LIBRARY} ${GPR_LIBRARY}
             ${ABSL_SYNC_LIBRARY} OpenSSL::Crypto)
pcache_layer(origin pcache_base CURL::libcurl OpenSSL::Crypto pugixml::pugixml
             nlohmann_json::nlohmann_json)
pcache_layer(rpc pcache_base pcache_proto OpenSSL::SSL ${CMAKE_DL_LIBS})
target_compile_definitions(pcache_rpc PRIVATE PCACHE_VERSION="${PROJECT_VERSION}")
pcache_layer(http pcache_base OpenSSL::SSL)
pcache_layer(placement pcache_base)
pcache_layer(dataset pcache_base)
# Every read is hashed, so these are optimized in any build, each for its own vector unit.
set_source_files_properties(dataset/xxh3/baseline.cc dataset/xxh3/avx2.cc dataset/xxh3/avx512.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O3)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_property(SOURCE dataset/xxh3/avx2.cc APPEND PROPERTY COMPILE_OPTIONS -mavx2)
  set_property(SOURCE dataset/xxh3/avx512.cc APPEND PROPERTY COMPILE_OPTIONS -mavx512f)
endif()

pcache_layer(cluster pcache_rpc pcache_placement pcache_dataset)
pcache_layer(tar pcache_dataset PkgConfig::archive)

pcache_layer(client pcache_cluster)
pcache_layer(master pcache_cluster pcache_store pcache_origin PkgConfig::zstd)
pcache_layer(worker pcache_cluster pcache_origin PkgConfig::uring)

pcache_layer(checkpoint pcache_client nlohmann_json::nlohmann_json)
pcache_layer(sync pcache_client pcache_origin)

pcache_layer(jobs pcache_checkpoint pcache_sync pcache_tar pcache_origin)
pcache_layer(connect pcache_client nlohmann_json::nlohmann_json)
pcache_layer(fuse pcache_client)
pcache_layer(gateway pcache_connect pcache_http pcache_origin)

pcache_layer(csi pcache_connect pcache_jobs pcache_csi_proto ${GRPC_LIBRARY} ${GPR_LIBRARY}
             ${ABSL_SYNC_LIBRARY})

pcache_layer(dashboard pcache_cluster pcache_http pcache_origin ${PROMETHEUS_LIBRARY})
foreach(kind html js css)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS dashboard/page/page.${kind})
  file(READ dashboard/page/page.${kind} page_${kind})
endforeach()
configure_file(dashboard/page.cc.in page.cc @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/page.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_sources(pcache_dashboard PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page.cc)

pcache_layer(cli pcache_connect pcache_fuse pcache_jobs pcache_master pcache_worker pcache_http
             pcache_gateway pcache_csi pcache_dashboard PkgConfig::tomlplusplus)
target_compile_definitions(pcache_cli PRIVATE PCACHE_VERSION="${PROJECT_VERSION}")

add_executable(pcache cli/main.cc)
target_link_libraries(pcache PRIVATE pcache_cli)

include(${PROJECT_SOURCE_DIR}/cmake/Library.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/Preload.cmake)
