! Two chains of calls that end in routines with automatic arrays of 320 kB.
module model
contains
  subroutine ocean_kernel(n, s)
    integer :: n, i
    real(8) :: s, w(n)
    w = s
    do i = 2, n; w(i) = 0.5d0 * (w(i) + w(i-1)); end do
    s = 1 + 1d-9 * w(n)
  end subroutine

  subroutine air_kernel(n, s)
    integer :: n, i
    real(8) :: s, w(n)
    w = s
    do i = 2, n; w(i) = 0.25d0 * (w(i) + w(i-1)); end do
    s = 1 + 1d-9 * w(n)
  end subroutine

  subroutine ocean(s)
    real(8) :: s
    call ocean_kernel(40000, s)
    s = s + 1d-9
  end subroutine

  subroutine air(s)
    real(8) :: s
    call air_kernel(40000, s)
    s = s + 2d-9
  end subroutine
end module

program climate
  use model
  real(8) :: s = 1
  integer :: step
  do step = 1, 4000
    call ocean(s)
    call air(s)
  end do
  print *, s
end program
