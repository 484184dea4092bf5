# For find_package(omnitrace COMPONENTS user). The prefix can be moved.
get_filename_component(_omnitrace_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(omnitrace_INCLUDE_DIR "${_omnitrace_prefix}/include")
set(omnitrace_LIBRARIES omnitrace::omnitrace)

foreach(_omnitrace_component IN LISTS omnitrace_FIND_COMPONENTS)
  if(_omnitrace_component STREQUAL "user")
    set(omnitrace_user_FOUND TRUE)
  elseif(omnitrace_FIND_REQUIRED_${_omnitrace_component})
    set(omnitrace_FOUND FALSE)
    set(omnitrace_NOT_FOUND_MESSAGE "There is no component ${_omnitrace_component}; the only one is user.")
  endif()
endforeach()

if(NOT TARGET omnitrace::omnitrace)
  add_library(omnitrace::omnitrace-user-library SHARED IMPORTED)
  set_target_properties(omnitrace::omnitrace-user-library PROPERTIES
    IMPORTED_LOCATION "${_omnitrace_prefix}/lib/libomnitrace-user.so.1"
    IMPORTED_SONAME libomnitrace-user.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${omnitrace_INCLUDE_DIR}")
  add_library(omnitrace::omnitrace INTERFACE IMPORTED)
  set_target_properties(omnitrace::omnitrace PROPERTIES INTERFACE_LINK_LIBRARIES omnitrace::omnitrace-user-library)
endif()
