find_package(Threads REQUIRED)
find_package(OpenSSL 3 REQUIRED)

file(GLOB perf_sources CONFIGURE_DEPENDS *.c)
add_executable(leveret-perf ${perf_sources} ${PROJECT_SOURCE_DIR}/protocols/amqp10/composite.c
  ${PROJECT_SOURCE_DIR}/protocols/mqtt/packet.c)
target_compile_options(leveret-perf PRIVATE -Wconversion -Wshadow -Wmissing-prototypes -Wformat=2 -Wvla)
target_link_libraries(leveret-perf PRIVATE leveret_message OpenSSL::SSL Threads::Threads)
