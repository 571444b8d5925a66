cmake_minimum_required(VERSION 3.21)
project(conformance LANGUAGES C)

find_package(PkgConfig REQUIRED)
pkg_check_modules(CONFORMANCE_CLIENT REQUIRED IMPORTED_TARGET librabbitmq libdeflate)
pkg_check_modules(CONFORMANCE_RUNNER REQUIRED IMPORTED_TARGET criterion jansson)

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# A parent project's build root already has a folder of this name, so the executables stay inside that folder.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(conformance_support STATIC ${support_sources})
target_compile_definitions(conformance_support PUBLIC _GNU_SOURCE)
target_compile_options(conformance_support PUBLIC -Wall -Wextra -Werror)
target_include_directories(conformance_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(conformance_support PUBLIC PkgConfig::CONFORMANCE_CLIENT)

file(GLOB case_sources CONFIGURE_DEPENDS cases/*.c harness/*.c)
add_executable(conformance ${case_sources})
target_link_libraries(conformance PRIVATE conformance_support PkgConfig::CONFORMANCE_RUNNER)

file(GLOB differential_sources CONFIGURE_DEPENDS differential/*.c)
add_executable(differential ${differential_sources})
target_link_libraries(differential PRIVATE conformance_support)
