# With LEVERET_FUZZ the targets are linked to libFuzzer. Otherwise they are tests, driven by a small seeded mutator.
set(tests ${PROJECT_SOURCE_DIR}/tests)
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(APPEND sources ${tests}/simulation/world.c ${tests}/simulation/network.c)

if(LEVERET_FUZZ)
  set(program fuzz)
  list(FILTER sources EXCLUDE REGEX "_test\\.c$")
  foreach(part entropy literals node numbered sim_disk sim_file sim_object_store)
    list(APPEND sources ${tests}/support/${part}.c)
  endforeach()
  add_executable(fuzz ${sources})
  target_include_directories(fuzz PRIVATE ${tests} standalone)
  target_link_libraries(fuzz PRIVATE leveret_server -fsanitize=fuzzer)
  # The simulation's own loops would only slow the search down.
  target_compile_options(fuzz PRIVATE -fno-sanitize=fuzzer-no-link)
else()
  set(program fuzz_tests)
  list(FILTER sources EXCLUDE REGEX "libfuzzer\\.c$")
  add_executable(fuzz_tests ${sources})
  target_link_libraries(fuzz_tests PRIVATE test_support)
  # Never linked here, but the compiler and the linter see it.
  add_library(fuzz_entry OBJECT libfuzzer.c)
  target_link_libraries(fuzz_entry PRIVATE test_support)
  add_test(NAME fuzz COMMAND fuzz_tests)
  set_tests_properties(fuzz PROPERTIES FAIL_REGULAR_EXPRESSION "ERROR: [A-Za-z]+Sanitizer" TIMEOUT 600)
endif()

# See support/entropy.h, storage.c, conversation.c and fatal_trap.h.
foreach(name random_fill bytes_crc32 http_client_get logger_fatal __assert_fail)
  target_link_options(${program} PRIVATE -Wl,--wrap=${name})
endforeach()
