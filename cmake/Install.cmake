# What `cmake --install` puts under a prefix. The tree can be moved as a whole.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS pcache RUNTIME DESTINATION bin)
# Not under CMAKE_INSTALL_LIBDIR: the command looks in ../lib/pcache.
install(TARGETS pcache_preload LIBRARY DESTINATION lib/pcache)
install(TARGETS pcache_shared EXPORT pcache LIBRARY INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/pcache)
install(EXPORT pcache NAMESPACE pcache:: FILE pcache-config.cmake DESTINATION ${package_directory})
write_basic_package_version_file(pcache-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/pcache-config-version.cmake DESTINATION ${package_directory})

file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR}
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/pcache.pc.in pcache.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/pcache.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
