find_package(Threads REQUIRED)
find_package(OpenSSL 3 REQUIRED)
pkg_check_modules(DEFLATE REQUIRED IMPORTED_TARGET libdeflate)
pkg_check_modules(EVENT REQUIRED IMPORTED_TARGET libevent_core libevent_extra libevent_openssl)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson>=2.14)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
# The static library needs only libc, and pins the behaviour that cluster/consensus.c is written against.
find_library(RAFT_LIBRARY libraft.a REQUIRED)

add_compile_options(-Wconversion -Wshadow -Wmissing-prototypes -Wstrict-prototypes -Wformat=2 -Wvla)
add_compile_definitions(LEVERET_VERSION="${PROJECT_VERSION}")

# One library per folder, linked to what follows its name. scripts/check-layers holds the includes to the same order.
function(leveret_folder name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.c)
  list(FILTER sources EXCLUDE REGEX "main\\.c$")
  add_library(leveret_${name} STATIC ${sources})
  target_include_directories(leveret_${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(leveret_${name} PUBLIC ${ARGN})
endfunction()

leveret_folder(base PkgConfig::DEFLATE Threads::Threads)
leveret_folder(message leveret_base)
leveret_folder(net leveret_base PkgConfig::EVENT OpenSSL::SSL)
leveret_folder(store leveret_base Threads::Threads)
leveret_folder(cluster leveret_store leveret_net ${RAFT_LIBRARY})
leveret_folder(policy leveret_message PkgConfig::PCRE2)
leveret_folder(queues leveret_cluster leveret_policy)
leveret_folder(streams leveret_queues OpenSSL::Crypto)
leveret_folder(exchange leveret_message)
leveret_folder(broker leveret_exchange leveret_streams OpenSSL::Crypto)
leveret_folder(amqp leveret_broker leveret_net)
leveret_folder(stream_protocol leveret_broker leveret_net)
leveret_folder(mgmt leveret_broker leveret_net leveret_console PkgConfig::JANSSON)
leveret_folder(server leveret_amqp leveret_stream_protocol leveret_mgmt)

add_executable(leveret server/main.c)
target_link_libraries(leveret PRIVATE leveret_server)

file(GLOB ctl_sources CONFIGURE_DEPENDS mgmt/ctl/*.c)
add_executable(leveretctl ${ctl_sources})
target_link_libraries(leveretctl PRIVATE leveret_mgmt)
# It needs few of the broker's libraries, and loading the others would be most of its time.
target_link_options(leveretctl PRIVATE -Wl,--as-needed)
