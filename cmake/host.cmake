# The toolchain for a program that runs during a cross-build. cibuildwheel's variables are for the
# phone, and GNU ld may refuse their --no-rosegment.
foreach(variable CC CXX CFLAGS CXXFLAGS LDFLAGS)
    unset(ENV{${variable}})
endforeach()
