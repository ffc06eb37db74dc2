<mujoco model="arm_lift">
  <include file="arm.xml"/>
  <include file="cube.xml"/>
  <include file="marker.xml"/>
</mujoco>
