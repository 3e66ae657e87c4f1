# What pip installs beside the Python sources. The package is laid out as a prefix, so the command
# finds the library that it preloads as it does anywhere.

# A wheel has no symbolic links, so the file itself takes the SONAME.
set_property(TARGET pcache_shared PROPERTY VERSION)
set_target_properties(pcache_python PROPERTIES INSTALL_RPATH $ORIGIN/lib)

install(TARGETS pcache_python LIBRARY DESTINATION pcache)
install(TARGETS pcache RUNTIME DESTINATION pcache/bin)
install(TARGETS pcache_shared LIBRARY DESTINATION pcache/lib NAMELINK_SKIP)
install(TARGETS pcache_preload LIBRARY DESTINATION pcache/lib/pcache)
