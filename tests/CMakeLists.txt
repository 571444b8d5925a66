pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.c unit/model/*.c support/*.c)
add_executable(unit_tests ${unit_sources})
target_include_directories(unit_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(unit_tests PRIVATE leveret_server PkgConfig::CRITERION)
# See support/entropy.h.
target_link_options(unit_tests PRIVATE -Wl,--wrap=random_fill)

add_test(NAME unit COMMAND unit_tests)
# Criterion only warns of what goes wrong after a test's body: in its tear-down, or in the leak check at exit.
set_tests_properties(unit PROPERTIES
  FAIL_REGULAR_EXPRESSION "ERROR: [A-Za-z]+Sanitizer;during its setup or teardown"
  TIMEOUT 900)
