cmake_minimum_required(VERSION 3.21)
project(conformance LANGUAGES C)

find_package(PkgConfig REQUIRED)
pkg_check_modules(CONFORMANCE_LIBS REQUIRED IMPORTED_TARGET criterion librabbitmq)

file(GLOB sources CONFIGURE_DEPENDS cases/*.c support/*.c)
add_executable(conformance ${sources})
set_target_properties(conformance PROPERTIES C_STANDARD 17 C_STANDARD_REQUIRED ON EXPORT_COMPILE_COMMANDS ON)
target_compile_definitions(conformance PRIVATE _GNU_SOURCE)
target_compile_options(conformance PRIVATE -Wall -Wextra -Werror)
target_include_directories(conformance PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(conformance PRIVATE PkgConfig::CONFORMANCE_LIBS)
# A parent project's build root already has a folder of this name, so the executable stays inside that folder.
set_target_properties(conformance PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
