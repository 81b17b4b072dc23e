# Sets PACKLANE_JSON_INCLUDE to the headers of nlohmann/json (MIT licence), which only src/runtime/manifest
# includes. They come from the system if it has them, and otherwise from PyPI.
set(json_requirement
    "nlohmann-json==3.12.0 --hash=sha256:5f6132720fb25d0d70bf0742f8397b49a540dcc193e7312a914f6aa49f054810")
set(json_folder ${PROJECT_BINARY_DIR}/json)

# A package build has the requirement installed already.
execute_process(COMMAND ${Python_EXECUTABLE} -c
                        "import importlib.util as u; print(u.find_spec('nlohmann_json').submodule_search_locations[0])"
                OUTPUT_VARIABLE json_package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(PACKLANE_JSON_INCLUDE nlohmann/json.hpp HINTS ${json_package}/include NO_CACHE)

if(NOT PACKLANE_JSON_INCLUDE)
  set(PACKLANE_JSON_INCLUDE ${json_folder}/nlohmann_json/include)
  if(NOT EXISTS ${PACKLANE_JSON_INCLUDE}/nlohmann/json.hpp)
    file(WRITE ${json_folder}/requirements.txt "${json_requirement}\n")
    execute_process(COMMAND ${Python_EXECUTABLE} -m pip install --quiet --disable-pip-version-check --no-deps
                            --target ${json_folder} --requirement ${json_folder}/requirements.txt
                    RESULT_VARIABLE status)
    if(NOT status EQUAL 0)
      message(FATAL_ERROR "pip could not fetch nlohmann-json. Install it, or name its headers in PACKLANE_JSON_INCLUDE.")
    endif()
  endif()
endif()
