<mujoco model="arm_reach">
  <include file="arm.xml"/>
  <include file="marker.xml"/>
</mujoco>
