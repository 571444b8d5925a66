find_package(Threads REQUIRED)
find_package(OpenSSL 3 REQUIRED)

file(GLOB perf_sources CONFIGURE_DEPENDS *.c)
add_executable(leveret-perf ${perf_sources})
target_compile_options(leveret-perf PRIVATE -Wconversion -Wshadow -Wmissing-prototypes -Wformat=2 -Wvla)
target_link_libraries(leveret-perf PRIVATE leveret_base OpenSSL::SSL Threads::Threads)
