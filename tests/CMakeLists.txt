pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)
pkg_check_modules(RABBITMQ REQUIRED IMPORTED_TARGET librabbitmq)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(test_support PUBLIC REFERENCE_DIRECTORY="${PROJECT_SOURCE_DIR}/docs/reference")
target_link_libraries(test_support PUBLIC leveret_server PkgConfig::CRITERION)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*/*.c)
add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE test_support)
# See support/entropy.h and unit/broker/access_test.c.
target_link_options(unit_tests PRIVATE -Wl,--wrap=CRYPTO_memcmp -Wl,--wrap=random_fill)

file(GLOB simulation_sources CONFIGURE_DEPENDS simulation/*.c)
add_executable(simulation_tests ${simulation_sources})
target_link_libraries(simulation_tests PRIVATE test_support)
target_link_options(simulation_tests PRIVATE -Wl,--wrap=random_fill)

file(GLOB storage_sources CONFIGURE_DEPENDS storage/*.c)
add_executable(storage_tests ${storage_sources})
target_link_libraries(storage_tests PRIVATE test_support)
target_link_options(storage_tests PRIVATE -Wl,--wrap=random_fill,--wrap=fdatasync,--wrap=fsync)

# Rule 0 is none: with all of its rules, consensus passes every case. Without one, that rule's case must fail.
add_library(consensus_cases OBJECT consensus/rules_test.c)
target_link_libraries(consensus_cases PUBLIC leveret_cluster PkgConfig::CRITERION)
foreach(rule RANGE 9)
  add_executable(consensus_without_${rule} ${PROJECT_SOURCE_DIR}/cluster/raft/consensus.c)
  target_compile_definitions(consensus_without_${rule} PRIVATE CONSENSUS_WITHOUT_RULE=${rule})
  set_target_properties(consensus_without_${rule} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_link_libraries(consensus_without_${rule} PRIVATE consensus_cases)
  if(rule)
    add_test(NAME consensus-without-rule-${rule} COMMAND consensus_without_${rule} --filter "rule/${rule}_*")
    set_tests_properties(consensus-without-rule-${rule} PROPERTIES PASS_REGULAR_EXPRESSION "Passing: 0 . Failing: 1")
  endif()
endforeach()
add_test(NAME consensus COMMAND consensus_without_0)

file(GLOB process_sources CONFIGURE_DEPENDS process/*.c)
add_executable(process_tests ${process_sources})
target_link_libraries(process_tests PRIVATE test_support PkgConfig::RABBITMQ)
target_compile_definitions(process_tests PRIVATE
  LEVERET_PROGRAM="$<TARGET_FILE:leveret>" LEVERETCTL_PROGRAM="$<TARGET_FILE:leveretctl>"
  LOOPBACK_CONF="${CMAKE_CURRENT_SOURCE_DIR}/loopback.conf")
add_dependencies(process_tests leveret leveretctl)

add_executable(fault_tests faults/faults_test.c faults/site.c process/peer.c process/program.c)
target_link_libraries(fault_tests PRIVATE test_support PkgConfig::RABBITMQ)
target_compile_definitions(fault_tests PRIVATE $<TARGET_PROPERTY:process_tests,COMPILE_DEFINITIONS>)
add_dependencies(fault_tests leveret)

add_test(NAME unit COMMAND unit_tests)
add_test(NAME simulation COMMAND simulation_tests)
add_test(NAME storage COMMAND storage_tests)
add_test(NAME faults COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-isolated $<TARGET_FILE:fault_tests>)
set_tests_properties(faults PROPERTIES SKIP_RETURN_CODE 77)
add_test(NAME process COMMAND process_tests)
add_test(NAME conformance
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-conformance $<TARGET_FILE:leveret> $<TARGET_FILE:conformance>)
add_test(NAME io-threads
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-conformance $<TARGET_FILE:leveret> $<TARGET_FILE:conformance>
    --filter "@(connections|native_*)/*")
set_tests_properties(io-threads PROPERTIES ENVIRONMENT LEVERET_IO_THREADS=2)
add_test(NAME differential
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-conformance $<TARGET_FILE:leveret> $<TARGET_FILE:differential> --sequences 8)
add_test(NAME perf
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-conformance $<TARGET_FILE:leveret>
    ${CMAKE_CURRENT_SOURCE_DIR}/perf-smoke $<TARGET_FILE:leveret-perf>)
# scripts/deps --test installs the client.
add_test(NAME stream-client
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-conformance $<TARGET_FILE:leveret>
    node --test ${CMAKE_CURRENT_SOURCE_DIR}/stream-client/single-node.test.js)
add_test(NAME stream-client-failover COMMAND node --test ${CMAKE_CURRENT_SOURCE_DIR}/stream-client/failover.test.js)
set_tests_properties(stream-client-failover PROPERTIES ENVIRONMENT LEVERET=$<TARGET_FILE:leveret>)
set_tests_properties(perf stream-client stream-client-failover PROPERTIES TIMEOUT 180)
# Debian's modules belong to its own Python.
add_test(NAME features COMMAND /usr/bin/python3 -B -m pytest -q -n 3 -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/features)
add_test(NAME logins
  COMMAND /usr/bin/python3 -B -m pytest -q -p no:cacheprovider ${PROJECT_SOURCE_DIR}/conformance/logins)
add_test(NAME amqp10
  COMMAND /usr/bin/python3 -B -m pytest -q -p no:cacheprovider ${PROJECT_SOURCE_DIR}/conformance/amqp10)
add_test(NAME mqtt
  COMMAND /usr/bin/python3 -B -m pytest -q -p no:cacheprovider ${PROJECT_SOURCE_DIR}/conformance/mqtt)
add_test(NAME stomp
  COMMAND /usr/bin/python3 -B -m pytest -q -p no:cacheprovider ${PROJECT_SOURCE_DIR}/conformance/stomp)
add_test(NAME mounts
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-isolated --mount
    /usr/bin/python3 -B -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/features/full_disk.py
      ${CMAKE_CURRENT_SOURCE_DIR}/features/container.py)
set_tests_properties(mounts PROPERTIES SKIP_RETURN_CODE 77)
set_tests_properties(features logins amqp10 mqtt stomp mounts
  PROPERTIES ENVIRONMENT LEVERET=$<TARGET_FILE:leveret> TIMEOUT 1320)
# These run apart from the other features, so that they share one SeaweedFS. Without LEVERET_WEED, pytest finds none.
add_test(NAME tiering-s3
  COMMAND /usr/bin/python3 -B -m pytest -q -p no:cacheprovider -k s3 ${CMAKE_CURRENT_SOURCE_DIR}/features/test_tiering.py)
set_tests_properties(tiering-s3 PROPERTIES ENVIRONMENT LEVERET=$<TARGET_FILE:leveret> SKIP_RETURN_CODE 5 TIMEOUT 600)
set_tests_properties(features PROPERTIES ENVIRONMENT_MODIFICATION LEVERET_WEED=unset:)
# It is the longest and waits much, so it starts first and the others run beside it.
set_tests_properties(features PROPERTIES COST 100)
# Criterion only warns of what goes wrong after a test's body: in its tear-down, or in the leak check at exit.
set_tests_properties(unit simulation storage faults process conformance io-threads differential PROPERTIES
  FAIL_REGULAR_EXPRESSION "ERROR: [A-Za-z]+Sanitizer;during its setup or teardown"
  TIMEOUT 600)
