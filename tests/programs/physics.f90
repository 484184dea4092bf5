! A module procedure that is called 1,000 times.
module physics
   implicit none
contains
   subroutine advance(positions, step)
      real(8), intent(inout) :: positions(:)
      real(8), intent(in) :: step
      positions = positions + step*sin(positions)
   end subroutine advance
end module physics

program orbit
   use physics, only: advance
   implicit none
   real(8) :: positions(100)
   integer :: i
   positions = 1
   do i = 1, 1000
      call advance(positions, 1d-3)
   end do
   print *, sum(positions)
end program orbit
