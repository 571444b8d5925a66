option(LEVERET_CONSOLE "Build the web console, if Node.js is there" ON)
find_program(NODE NAMES node nodejs)
find_program(NPM npm)

set(lock ${CMAKE_CURRENT_SOURCE_DIR}/package-lock.json)
set(installed ${CMAKE_CURRENT_SOURCE_DIR}/node_modules/.package-lock.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${lock})

set(obstacle "")
if(NOT LEVERET_CONSOLE)
  set(obstacle "LEVERET_CONSOLE is off")
elseif(NOT NODE OR NOT NPM)
  set(obstacle "Node.js or npm was not found")
elseif(NOT EXISTS ${installed} OR NOT ${installed} IS_NEWER_THAN ${lock})
  message(STATUS "Installing the web console's packages")
  execute_process(COMMAND ${NPM} ci --omit=dev --ignore-scripts --no-audit --no-fund --fetch-retries=1
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} TIMEOUT 180 RESULT_VARIABLE status OUTPUT_QUIET)
  if(NOT status EQUAL 0)
    set(obstacle "npm could not install its packages")
  endif()
endif()

# It is compiled either way, so that the compiler and the linter see it.
add_library(leveret_console_absent STATIC absent.c)
target_link_libraries(leveret_console_absent PRIVATE leveret_base)

if(obstacle)
  message(WARNING "Building without the web console: ${obstacle}")
  add_library(leveret_console ALIAS leveret_console_absent)
else()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*)
  add_custom_command(OUTPUT files.c
    COMMAND ${NODE} ${CMAKE_CURRENT_SOURCE_DIR}/bundle.js files.c
    DEPENDS ${sources} bundle.js tsconfig.json ${lock}
    COMMENT "Bundling the web console")
  add_library(leveret_console STATIC files.c)
  target_link_libraries(leveret_console PRIVATE leveret_base)
  foreach(license lossless-json/LICENSE.md preact/LICENSE uplot/LICENSE)
    get_filename_component(package ${license} DIRECTORY)
    install(FILES node_modules/${license} DESTINATION ${CMAKE_INSTALL_DOCDIR}/licenses RENAME ${package})
  endforeach()
endif()
