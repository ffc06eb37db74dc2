<mujoco model="arm_pick_place">
  <include file="arm.xml"/>
  <include file="cube.xml"/>
  <worldbody>
    <!-- The goal is where the cube's centre rests on a stand, so pushing cannot get it there. -->
    <body name="goal" mocap="true" pos="0.45 0.15 0.08">
      <geom name="stand" class="prop" material="housing" size="0.045 0.045 0.03" pos="0 0 -0.05"/>
      <geom material="goal" size="0.036 0.0004" pos="0 0 -0.02"/>
    </body>
  </worldbody>
</mujoco>
